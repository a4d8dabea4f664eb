#pragma once

#include "layers/residual.h"
#include "layers/step.h"

namespace foveal {

/// Half of a decoder layer: attention, or a feed-forward network.
class Branch {
 public:
  virtual ~Branch() = default;

  /// Writes its output over `normed`.
  virtual Partial run(const Step& step, Matrix normed) const = 0;
};

}  // namespace foveal
