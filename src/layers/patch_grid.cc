#include "layers/patch_grid.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace foveal {
namespace {

struct Tap {
  int index;
  float weight;
};

std::array<Tap, 2> linear_taps_along(int index, int size, int table_side) {
  const float source =
      static_cast<float>(index * (table_side - 1)) / static_cast<float>(std::max(size - 1, 1));
  const int below = static_cast<int>(source);
  const float fraction = source - static_cast<float>(below);
  return {{{below, 1 - fraction}, {std::min(below + 1, table_side - 1), fraction}}};
}

/// The bicubic interpolation kernel of Keys, with PyTorch's coefficient. `distance` is at most 2.
float cubic_weight(float distance) {
  constexpr float kA = -0.75f;
  if (distance <= 1) return ((kA + 2) * distance - (kA + 3)) * distance * distance + 1;
  return (((distance - 5) * distance + 8) * distance - 4) * kA;
}

std::array<Tap, 4> cubic_taps_along(int index, int size, int table_side) {
  const auto source = static_cast<float>((index + 0.5) * table_side / size - 0.5);
  int nearby = static_cast<int>(std::floor(source)) - 1;
  std::array<Tap, 4> taps{};
  for (Tap& tap : taps) {
    tap = {std::clamp(nearby, 0, table_side - 1),
           cubic_weight(std::abs(source - static_cast<float>(nearby)))};
    ++nearby;
  }
  return taps;
}

template <size_t kCount>
TableTaps taps_over(const PatchGrid& grid, int table_side,
                    std::array<Tap, kCount> (*along)(int index, int size, int table_side)) {
  TableTaps table{.taps = kCount * kCount};
  table.rows.reserve(grid.positions.size() * table.taps);
  table.weights.reserve(grid.positions.size() * table.taps);
  for (size_t i = 0; i < grid.segments.size(); ++i) {
    const PatchGrid::Segment& segment = grid.segments[i];
    for (int patch = grid.starts[i]; patch < grid.starts[i + 1]; ++patch) {
      const Position& position = grid.positions[patch];
      const auto cols = along(position.axis[2], segment.width, table_side);
      for (const Tap row : along(position.axis[1], segment.height, table_side)) {
        for (const Tap col : cols) {
          table.rows.push_back(row.index * table_side + col.index);
          table.weights.push_back(row.weight * col.weight);
        }
      }
    }
  }
  return table;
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
  return taps_over(grid, table_side, linear_taps_along);
}

TableTaps bicubic_taps(const PatchGrid& grid, int table_side) {
  return taps_over(grid, table_side, cubic_taps_along);
}

}  // namespace foveal
