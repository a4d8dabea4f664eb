#pragma once

#include <cstdint>

#include "base/types.h"

namespace foveal {

/// Counter-based random bits (the SplitMix64 sequence): the same on every back end, in any order.
FOVEAL_HOST_DEVICE constexpr uint64_t random_bits(uint64_t key, uint64_t counter) {
  uint64_t bits = key + (counter + 1) * 0x9e3779b97f4a7c15ULL;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebULL;
  return bits ^ (bits >> 31);
}

/// Uniform on the open interval (0, 1), in 2^23 steps, each exact in a float.
FOVEAL_HOST_DEVICE constexpr float random_uniform(uint64_t key, uint64_t counter) {
  return (static_cast<float>(static_cast<uint32_t>(random_bits(key, counter) >> 41)) + 0.5f) *
         0x1p-23f;
}

}  // namespace foveal
