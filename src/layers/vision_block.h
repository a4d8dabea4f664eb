#pragma once

#include <memory>

#include "layers/mlp.h"
#include "layers/vision_attention.h"

namespace foveal {

/// A layer of a vision tower: attention and then an Mlp or a GatedMlp, each reading the stream
/// through its own norm.
template <class FeedForward>
struct VisionBlock {
  std::unique_ptr<Norm> before_attention;
  VisionAttention attention;
  std::unique_ptr<Norm> before_mlp;
  FeedForward mlp;

  void forward(Workspace& workspace, const DeviceGrid& grid, Residual& stream) const {
    stream.add(attention.run(workspace, grid, stream.normed(*before_attention)));
    const Matrix normed = stream.normed(*before_mlp);
    mlp.run(workspace, normed, normed);
    stream.add({normed});
  }
};

}  // namespace foveal
