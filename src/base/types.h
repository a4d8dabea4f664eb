#pragma once

#include <cstddef>
#include <cstdint>

// Marks a function that both CUDA kernels and host code call.
#ifdef __CUDACC__
#define FOVEAL_HOST_DEVICE __host__ __device__
#else
#define FOVEAL_HOST_DEVICE
#endif

namespace foveal {

using TokenId = int32_t;

/// An index into the cache arena.
using PageId = int32_t;

/// Never allocated. Padding rows write to it and freed blocks point at it, so it holds garbage.
inline constexpr PageId kScratchPage = 0;

/// Where a token lies for rotary embeddings: time, height, width. Text has one value on all three.
struct Position {
  int32_t axis[3];

  bool operator==(const Position&) const = default;
};

template <class T>
FOVEAL_HOST_DEVICE constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
FOVEAL_HOST_DEVICE constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace foveal
