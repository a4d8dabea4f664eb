#include "layers/vision_block.h"

#include <utility>

namespace foveal {

// The starts reserve space for the most segments that this many patches could form, so that the
// workspace measured for one large image also holds many small ones.
DeviceGrid::DeviceGrid(Workspace& workspace, const PatchGrid& grid)
    : starts(workspace.upload<int32_t>(grid.starts, grid.patches() + 1)),
      positions(workspace.upload<Position>(grid.positions).device) {}

VisionAttention::VisionAttention(const Loader& in, const Projection& qkv,
                                 const SegmentAttention::Spec& spec, const Projection& output)
    : qkv_(in.linear(qkv, spec.max_tokens)),
      attention_(in.backend().make<SegmentAttention>(spec)),
      output_(in.linear(output, spec.max_tokens)) {}

void VisionAttention::normalize_across_heads(std::unique_ptr<Norm> queries,
                                             std::unique_ptr<Norm> keys) {
  query_norm_ = std::move(queries);
  key_norm_ = std::move(keys);
}

Partial VisionAttention::run(Workspace& workspace, const DeviceGrid& grid, Matrix normed) const {
  const Workspace::Scope scope(workspace);
  const Matrix qkv = workspace.activations(normed.rows, 3 * normed.cols);
  const Matrix attended = workspace.activations(normed.rows, normed.cols);
  qkv_->run(normed, qkv);
  if (query_norm_) {
    const Matrix queries = qkv.col_range(0, normed.cols);
    const Matrix keys = qkv.col_range(normed.cols, normed.cols);
    query_norm_->run(queries, queries);
    key_norm_->run(keys, keys);
  }
  attention_->run(grid.starts, grid.positions, qkv, attended);
  output_->run(attended, normed);
  return {normed};
}

}  // namespace foveal
