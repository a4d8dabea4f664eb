#pragma once

#include <memory>

#include "layers/branch.h"
#include "layers/loader.h"

namespace foveal {

/// down_proj(activation(gate_proj(x)) × up_proj(x)). Ranks split it by its inner channels.
class GatedMlp : public Branch {
 public:
  struct Config {
    int channels = 0;
    int width = 0;
    Activation activation = Activation::kSilu;
    bool bias = false;
  };

  GatedMlp(const Loader& in, const Config& config);
  Partial run(const Step& step, Matrix normed) const override;

 private:
  int width_;  // This rank's.
  std::unique_ptr<Linear> gate_and_up_;
  std::unique_ptr<Linear> down_;
};

/// second(activation(first(x))), as in vision towers. Every rank holds all of it.
class Mlp {
 public:
  Mlp(const Loader& in, const Projection& first, Activation activation, const Projection& second,
      int max_rows);

  /// `out` may be `in`.
  void run(Workspace& workspace, Matrix in, Matrix out) const;

 private:
  int width_;
  std::unique_ptr<Linear> first_;
  std::unique_ptr<Linear> second_;
};

}  // namespace foveal
