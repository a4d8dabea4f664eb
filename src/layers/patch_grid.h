#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/types.h"
#include "prompt/media_plan.h"

namespace foveal {

/// Where each patch of a batch of items lies, in the order that CutPatches gives them.
struct PatchGrid {
  struct Segment {
    int height = 0;  // In patches.
    int width = 0;
  };

  /// Each block of a plan is one segment, whose patches attend to each other.
  PatchGrid(std::span<const MediaItem* const> items, int merge_size);

  int patches() const { return starts.back(); }

  std::vector<Segment> segments;
  std::vector<int32_t> starts;      // The first patch of each segment, then the total.
  std::vector<Position> positions;  // (0, row, column) of each patch in its segment.
};

/// The rows and weights with which BlendRows stretches a square table over each segment.
struct TableTaps {
  int taps = 0;
  std::vector<int32_t> rows;
  std::vector<float> weights;
};

/// Bilinear, with the corners of table and segment aligned.
TableTaps bilinear_taps(const PatchGrid& grid, int table_side);

/// Bicubic, as PyTorch's grid_sample: the outer edges are aligned, and the table's border repeats.
TableTaps bicubic_taps(const PatchGrid& grid, int table_side);

}  // namespace foveal
