#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <tuple>

#include "ops/matrix.h"
#include "ops/op.h"

namespace foveal {

// Row ops have no weights or state, so each is just a struct of arguments for `Backend::run`. Their
// index arrays are on the device, and each of their matrices is float32 or has the activation type.
// The kernel check runs once for all calls with equal `checked_fields()`, and tries any field that
// is not among them at values of its own.

/// For i below `count`: to[to_rows[i]] = from[from_rows[i]], or += if `add`. A null list stands
/// for 0, 1, 2, ... No target row appears twice.
struct CopyRows {
  Matrix from;
  const int32_t* from_rows = nullptr;
  Matrix to;
  const int32_t* to_rows = nullptr;
  int count = 0;
  bool add = false;

  auto checked_fields() const { return std::tuple(from.cols); }
  std::string describe() const { return concat("copying rows of ", from.cols); }
};

/// to[i] += the sum over t below `taps` of weights[i][t] × from[rows[i][t]]: resampling or pooling.
struct BlendRows {
  Matrix from;
  const int32_t* rows = nullptr;
  const float* weights = nullptr;
  int taps = 0;
  Matrix to;

  auto checked_fields() const { return std::tuple(from.dtype, taps, to.cols, to.dtype); }
  std::string describe() const {
    return concat("blending ", taps, " rows of ", to.cols, " into ", name_of(to.dtype));
  }
};

/// to ×= gate(gates), element by element. With the normal distribution's gate and `gates` = `to`,
/// this is the exact GELU.
struct GateRows {
  enum class Gate { kSigmoid, kNormalDistribution, kGeluTanh, kIdentity };

  Matrix gates;
  Matrix to;
  Gate gate = Gate::kSigmoid;

  auto checked_fields() const { return std::tuple(gates.dtype, to.cols, to.dtype, gate); }
  std::string describe() const {
    constexpr const char* kNames[] = {"a sigmoid", "the normal distribution", "the tanh GELU",
                                      "other rows"};
    return concat("gating rows of ", to.cols, " by ", kNames[static_cast<int>(gate)]);
  }
};

/// to = scale × from, clamped from `low` to `high`. With a positive `soft_cap`, that value x then
/// becomes soft_cap × tanh(x / soft_cap). NaN stays NaN, and `to` may be `from`.
struct ScaleRows {
  Matrix from;
  Matrix to;
  float scale = 1;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
  float soft_cap = 0;

  auto checked_fields() const { return std::tuple(from.dtype, to.cols, to.dtype, soft_cap > 0); }
  std::string describe() const {
    return concat("scaling and clamping rows of ", to.cols, remark(soft_cap > 0, "soft cap"));
  }
};

/// Cuts RGB frames into patches of (sample / 255 - mean) / deviation.
///
/// A row of `to` is one patch as (channel, time, y, x), or with `channels_last` as (time, y, x,
/// channel). Rows go by group of `temporal_size` frames, then by block of merge_size × merge_size
/// patches in reading order, then in reading order within the block. The last frame repeats to fill
/// its group.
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
  bool channels_last = false;

  auto checked_fields() const {
    return std::tuple(patch_size, temporal_size, merge_size, mean, deviation, to.dtype,
                      channels_last);
  }
  std::string describe() const {
    return concat("cutting patches of ", patch_size, "x", patch_size, "x", temporal_size,
                  " in blocks of ", merge_size, "x", merge_size);
  }
};

}  // namespace foveal
