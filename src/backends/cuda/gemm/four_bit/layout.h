#pragma once

#include <cstdint>

#include "base/types.h"

// How INT4 and NVFP4 weights lie in GPU memory.
//
// A strip is the 16 weight rows of an MMA's A operand, as 8 pairs. Pair p of a weight is its rows
// 2p and 2p + 1, or with a gate, gate row p and up row p; so one thread holds the sums of both.
// A strip is contiguous, and is a series of blocks of 128 inputs. A block has its codes, in the
// order in which a warp's lanes feed them to the tensor cores, and then its scales and zero points
// (formats.cuh).

namespace foveal::cuda {

inline constexpr int kStripPairs = 8;
inline constexpr int kStripRows = 2 * kStripPairs;
inline constexpr int kBlockInputs = 128;
inline constexpr int kBlockCodeBytes = kStripRows * kBlockInputs / 2;

/// Weights one below the other, each padded with zeros until its inputs and its outputs are
/// multiples of 128.
struct FourBitStack {
  char* strips = nullptr;
  float* row_factors = nullptr;  // For each row of each pair: what its sum is multiplied by.
  int weights = 0;
  int weight_strips = 0;
  int strip_blocks = 0;
  int block_groups = 0;  // Scales in one row of a block.
  bool gated = false;
  bool nvfp4 = false;
  bool zero_points = false;

  FOVEAL_HOST_DEVICE int block_bytes() const {
    return kBlockCodeBytes + block_groups * kStripRows * (nvfp4 ? 1 : 2 + zero_points);
  }
  FOVEAL_HOST_DEVICE int64_t strip_bytes() const { return int64_t{strip_blocks} * block_bytes(); }
};

}  // namespace foveal::cuda
