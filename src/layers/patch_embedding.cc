#include "layers/patch_embedding.h"

namespace foveal {

MediaPlan PatchShape::plan_of_size(int rows) const {
  return {.frames = temporal_size,
          .size = {rows * token_side(), token_side()},
          .blocks = {{.grid_height = 1, .grid_width = rows}}};
}

PatchEmbedding::PatchEmbedding(const Loader& in, const PatchShape& shape, int channels,
                               const PixelNormalization& normalization, bool has_bias)
    : shape_(shape), normalization_(normalization) {
  const Shape kernel{channels, 3, shape.temporal_size, shape.patch_size, shape.patch_size};
  projection_ = in.linear(in.projection(kernel, has_bias),
                          in.limits().encoder_rows * shape.patches_per_token());
}

void PatchEmbedding::run(Workspace& workspace, std::span<const MediaItem* const> items,
                         Matrix out) const {
  const Workspace::Scope scope(workspace);
  const Matrix patches = workspace.activations(
      out.rows, 3 * shape_.temporal_size * shape_.patch_size * shape_.patch_size);
  cut_patches(workspace, items, shape_, normalization_, patches);
  projection_->run(patches, out);
}

void cut_patches(Workspace& workspace, std::span<const MediaItem* const> items,
                 const PatchShape& shape, const PixelNormalization& normalization, Matrix to,
                 bool channels_last) {
  int first = 0;
  for (const MediaItem* item : items) {
    const Workspace::Scope item_scope(workspace);
    const MediaPlan& plan = item->plan;
    const int count = plan.rows() * shape.patches_per_token();
    const uint8_t* pixels = workspace.upload<uint8_t>(item->pixels, plan.pixel_bytes()).device;
    workspace.backend().run(CutPatches{.pixels = pixels,
                                       .frames = plan.frames,
                                       .height = plan.size.height,
                                       .width = plan.size.width,
                                       .patch_size = shape.patch_size,
                                       .temporal_size = shape.temporal_size,
                                       .merge_size = shape.merge_size,
                                       .mean = normalization.mean,
                                       .deviation = normalization.deviation,
                                       .to = to.row_range(first, count),
                                       .channels_last = channels_last});
    first += count;
  }
}

PositionTable::PositionTable(const Loader& in, int side, int channels, Stretch stretch)
    : table_(in.backend(), in.weight({side * side, channels})), side_(side), stretch_(stretch) {}

void PositionTable::add_to(Workspace& workspace, const PatchGrid& grid, Matrix stream) const {
  const Workspace::Scope scope(workspace);
  const TableTaps taps = stretch_(grid, side_);
  workspace.backend().run(BlendRows{.from = table_.values(),
                                    .rows = workspace.upload<int32_t>(taps.rows).device,
                                    .weights = workspace.upload<float>(taps.weights).device,
                                    .taps = taps.taps,
                                    .to = stream});
}

}  // namespace foveal
