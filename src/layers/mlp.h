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
    bool fused = false;  // The checkpoint holds `gate_proj` above `up_proj`, as `gate_up_proj`.
  };

  /// One rank's shard of the weights.
  struct Weights {
    Projection gate_and_up;
    Projection down;

    static Weights shard(const Projection& gate, const Projection& up, const Projection& down,
                         Rank rank);
  };

  GatedMlp(const Loader& in, const Config& config) : GatedMlp(in, config, in.limits().tokens) {}
  GatedMlp(const Loader& in, const Config& config, int max_rows);

  Partial run(const Step& step, Matrix normed) const override;

  /// For a vision tower, whose loader is unsplit. `out` may be `in`.
  void run(Workspace& workspace, Matrix in, Matrix out) const;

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
