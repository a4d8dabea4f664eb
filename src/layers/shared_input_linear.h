#pragma once

#include <memory>
#include <vector>

#include "layers/loader.h"

namespace foveal {

/// Projections of one input, such as q, k and v, whose outputs lie side by side. Neighbours of one
/// format run as one GEMM.
class SharedInputLinear {
 public:
  SharedInputLinear() = default;
  SharedInputLinear(const Loader& in, const std::vector<Projection>& parts, int max_rows);

  void run(Matrix in, Matrix out) const;

 private:
  struct Span {
    std::unique_ptr<Linear> linear;
    Shard outputs;
  };

  std::vector<Span> spans_;
};

}  // namespace foveal
