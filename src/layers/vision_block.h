#pragma once

#include <memory>

#include "layers/loader.h"
#include "layers/patch_grid.h"
#include "layers/residual.h"

namespace foveal {

/// A PatchGrid on the device. The grid must outlive it.
struct DeviceGrid {
  DeviceGrid(Workspace& workspace, const PatchGrid& grid);

  Mirrored<int32_t> starts;
  const Position* positions;
};

/// Self-attention among the patches of each segment. Every rank holds all of it.
class VisionAttention {
 public:
  VisionAttention(const Loader& in, const Projection& qkv, const SegmentAttention::Spec& spec,
                  const Projection& output);

  /// Has each patch's queries, and its keys, normalized over all their heads together.
  void normalize_across_heads(std::unique_ptr<Norm> queries, std::unique_ptr<Norm> keys);

  /// Writes its output over `normed`.
  Partial run(Workspace& workspace, const DeviceGrid& grid, Matrix normed) const;

 private:
  std::unique_ptr<Linear> qkv_;
  std::unique_ptr<Norm> query_norm_;
  std::unique_ptr<Norm> key_norm_;
  std::unique_ptr<SegmentAttention> attention_;
  std::unique_ptr<Linear> output_;
};

/// Attention and an Mlp or a GatedMlp, each reading the stream through its own norm.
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
