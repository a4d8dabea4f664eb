#pragma once

#include <array>
#include <memory>
#include <span>

#include "layers/loader.h"
#include "layers/patch_grid.h"
#include "layers/workspace.h"

namespace foveal {

/// A sample becomes (sample / 255 - mean) / deviation.
struct PixelNormalization {
  std::array<float, 3> mean = {0.5f, 0.5f, 0.5f};
  std::array<float, 3> deviation = {0.5f, 0.5f, 0.5f};
};

/// How a tower that takes images of any shape cuts them up.
struct PatchShape {
  int patch_size = 0;     // Pixels along one side of a patch.
  int temporal_size = 1;  // Frames in a patch.
  int merge_size = 1;     // Patches along one side of a token.

  int patches_per_token() const { return merge_size * merge_size; }
  int token_side() const { return patch_size * merge_size; }

  /// For Encoder::plan_of_size.
  MediaPlan plan_of_size(int rows) const;
};

/// A convolution whose stride is its size: from pixels to one row for each patch.
class PatchEmbedding {
 public:
  PatchEmbedding(const Loader& in, const PatchShape& shape, int channels,
                 const PixelNormalization& normalization, bool has_bias = true);

  /// The rows of `out` are in the order of a PatchGrid of `items`.
  void run(Workspace& workspace, std::span<const MediaItem* const> items, Matrix out) const;

 private:
  PatchShape shape_;
  PixelNormalization normalization_;
  std::unique_ptr<Linear> projection_;
};

/// Uploads the items' pixels and runs CutPatches on them. The rows of `to` are in the order of a
/// PatchGrid of `items`.
void cut_patches(Workspace& workspace, std::span<const MediaItem* const> items,
                 const PatchShape& shape, const PixelNormalization& normalization, Matrix to,
                 bool channels_last = false);

/// A square table of learned positions, which is stretched over each segment.
class PositionTable {
 public:
  using Stretch = TableTaps (*)(const PatchGrid& grid, int table_side);

  PositionTable(const Loader& in, int side, int channels, Stretch stretch);

  void add_to(Workspace& workspace, const PatchGrid& grid, Matrix stream) const;

 private:
  DeviceTable table_;
  int side_;
  Stretch stretch_;
};

}  // namespace foveal
