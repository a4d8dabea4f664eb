#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "layers/vision_block.h"
#include "models/gemma4/vision.h"

namespace foveal {

/// A block of Gemma 4's tower. Like a layer of its decoder, it has four norms and head norms.
class Gemma4VisionBlock {
 public:
  Gemma4VisionBlock(const Loader& in, const Gemma4VisionConfig& config, int max_patches);

  void run(Workspace& workspace, const DeviceGrid& grid, Residual& stream) const;

 private:
  /// A linear layer, with the bounds on its input and output that E2B and E4B store.
  struct ClippedLinear {
    std::unique_ptr<Linear> linear;
    int outputs = 0;
    std::optional<ScaleRows> input_clamp;
    std::optional<ScaleRows> output_clamp;
  };

  /// Projections of one input. Without bounds, they are a single GEMM.
  using Linears = std::vector<ClippedLinear>;

  static void project(Workspace& workspace, const Linears& parts, Matrix in, Matrix out);

  Heads heads_;
  int mlp_width_;
  std::unique_ptr<Norm> before_attention_;
  Linears qkv_;
  std::unique_ptr<SegmentAttention> attention_;
  Linears output_;
  std::unique_ptr<Norm> after_attention_;
  std::unique_ptr<Norm> before_mlp_;
  Linears gate_and_up_;
  Linears down_;
  std::unique_ptr<Norm> after_mlp_;
};

}  // namespace foveal
