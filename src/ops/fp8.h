#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "base/types.h"

namespace foveal {

// E4M3 has a sign, four bits of exponent with a bias of 7, and three of fraction. It has no
// infinity, and only the bytes 0x7f and 0xff are NaN.

inline constexpr float kLargestE4m3 = 448;

/// The conversion is exact.
FOVEAL_HOST_DEVICE inline float from_e4m3(uint8_t code) {
  const uint32_t magnitude = code & 0x7fu;
  const uint32_t bits = magnitude == 0x7f ? 0x7fc00000u : (magnitude + (120u << 3)) << 20;
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  if (magnitude < 8) value = static_cast<float>(magnitude) * 0x1p-9f;
  return (code & 0x80u) != 0 ? -value : value;
}

/// Rounds to nearest even. Anything beyond ±kLargestE4m3 becomes that.
FOVEAL_HOST_DEVICE inline uint8_t to_e4m3(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  const uint32_t sign = (bits >> 24) & 0x80u;
  bits &= 0x7fffffffu;
  if (bits > 0x7f800000u) return sign | 0x7fu;
  const float size = fabsf(value);
  if (size >= kLargestE4m3) return sign | 0x7eu;
  if (size < 0x1p-6f) return sign | static_cast<uint32_t>(rintf(size * 0x1p9f));
  return sign | (((bits + 0x7ffffu + ((bits >> 20) & 1)) >> 20) - (120u << 3));
}

/// The scale of a group of activations whose largest magnitude is `largest`. The floor keeps its
/// reciprocal finite.
FOVEAL_HOST_DEVICE inline float activation_scale(float largest) {
  return fmaxf(largest, 0x1p-100f) * (1 / kLargestE4m3);
}

/// Rounds a token's activations as W8A8 does: each `group` channels are divided by their
/// `activation_scale`, rounded to E4M3, and multiplied by it again.
inline void round_activations(float* values, int64_t count, int group) {
  for (int64_t first = 0; first < count; first += group) {
    const int64_t end = first + group < count ? first + group : count;
    float largest = 0;
    for (int64_t i = first; i < end; ++i) largest = fmaxf(largest, fabsf(values[i]));
    const float scale = activation_scale(largest);
    for (int64_t i = first; i < end; ++i) {
      values[i] = from_e4m3(to_e4m3(values[i] * (1 / scale))) * scale;
    }
  }
}

}  // namespace foveal
