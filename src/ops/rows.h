#pragma once

#include <array>
#include <cstdint>

#include "ops/matrix.h"

namespace foveal {

// Ops without parameters, which move rows about. Their index arrays are on the device, and each
// of their matrices is float32 or has the activation type.

/// For i below `count`: to[to_rows[i]] = from[from_rows[i]], or += if `add`. A null list stands
/// for 0, 1, 2, ... No target row appears twice.
struct CopyRows {
  Matrix from;
  const int32_t* from_rows = nullptr;
  Matrix to;
  const int32_t* to_rows = nullptr;
  int count = 0;
  bool add = false;
};

/// to[i] += the sum over t below `taps` of weights[i][t] × from[rows[i][t]]: resampling or pooling.
struct BlendRows {
  Matrix from;
  const int32_t* rows = nullptr;
  const float* weights = nullptr;
  int taps = 0;
  Matrix to;
};

/// to ×= gate(gates), element by element. With the normal distribution's gate and `gates` = `to`,
/// this is the exact GELU.
struct GateRows {
  enum class Gate { kSigmoid, kNormalDistribution };

  Matrix gates;
  Matrix to;
  Gate gate = Gate::kSigmoid;
};

/// Cuts RGB frames into patches of (sample / 255 - mean) / deviation.
///
/// A row of `to` is one patch as (channel, time, y, x). Rows go by group of `temporal_size` frames,
/// then by block of merge_size × merge_size patches in reading order, then in reading order within
/// the block. The last frame repeats to fill its group.
struct CutPatches {
  const uint8_t* pixels = nullptr;  // [frames][height][width][3], on the device.
  int frames = 1;
  int height = 0;  // Both are multiples of patch_size × merge_size.
  int width = 0;
  int patch_size = 0;
  int temporal_size = 1;
  int merge_size = 1;
  std::array<float, 3> mean{};
  std::array<float, 3> deviation{};
  Matrix to;
};

}  // namespace foveal
