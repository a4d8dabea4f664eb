#include "layers/patch_grid.h"

#include <algorithm>
#include <array>

namespace foveal {
namespace {

struct Tap {
  int index;
  float weight;
};

std::array<Tap, 2> taps_along(int index, int size, int table_side) {
  const float source =
      static_cast<float>(index * (table_side - 1)) / static_cast<float>(std::max(size - 1, 1));
  const int below = static_cast<int>(source);
  const float fraction = source - static_cast<float>(below);
  return {{{below, 1 - fraction}, {std::min(below + 1, table_side - 1), fraction}}};
}

}  // namespace

PatchGrid::PatchGrid(std::span<const MediaItem* const> items, int merge_size) : starts{0} {
  for (const MediaItem* item : items) {
    for (const MediaPlan::Block& block : item->plan.blocks) {
      for (int token = 0; token < block.rows(); ++token) {
        const int top = token / block.grid_width * merge_size;
        const int left = token % block.grid_width * merge_size;
        for (int patch = 0; patch < merge_size * merge_size; ++patch) {
          positions.push_back({{0, top + patch / merge_size, left + patch % merge_size}});
        }
      }
      segments.push_back({block.grid_height * merge_size, block.grid_width * merge_size});
      starts.push_back(static_cast<int32_t>(positions.size()));
    }
  }
}

TableTaps bilinear_taps(const PatchGrid& grid, int table_side) {
  TableTaps table{.taps = 4};
  table.rows.reserve(grid.patches() * table.taps);
  table.weights.reserve(grid.patches() * table.taps);
  for (size_t i = 0; i < grid.segments.size(); ++i) {
    const PatchGrid::Segment& segment = grid.segments[i];
    for (int patch = grid.starts[i]; patch < grid.starts[i + 1]; ++patch) {
      const Position& position = grid.positions[patch];
      for (const Tap row : taps_along(position.axis[1], segment.height, table_side)) {
        for (const Tap col : taps_along(position.axis[2], segment.width, table_side)) {
          table.rows.push_back(row.index * table_side + col.index);
          table.weights.push_back(row.weight * col.weight);
        }
      }
    }
  }
  return table;
}

}  // namespace foveal
