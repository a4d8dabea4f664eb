#pragma once

// How queries, keys and values lie in memory.
//
// A head is padded with zeros to the `width` of a kernel, and cut into chunks of 8 channels
// (16 bytes). A tile is any multiple of 8 rows of one head, stored as [row / 8][chunk][row % 8].
// Each 8 x 8 matrix is then 128 contiguous bytes, which `ldmatrix` and `wgmma` read without bank
// conflicts, so a tile goes from the cache to shared memory as a plain copy.
//
// A page is [KV head][keys, values], each a tile of kBlockTokens rows.
//
// An FP8 tile is half as large, with chunks of 8 bytes. A patch, which is 8 rows by 4 chunks, is
// contiguous in both kinds, but in FP8 it is stored as [row % 8][chunk % 4].
//
// Queries and keys are stored with the two channels of each rotary pair side by side, whatever the
// model's pairing. Their dot product does not depend on the order of channels.

#include "base/types.h"

namespace foveal::cuda {

/// Tokens in one page of an attention layer.
inline constexpr int kBlockTokens = 64;

inline constexpr int kChunkChannels = 8;
inline constexpr int kChunkPairs = 4;
inline constexpr int kChunkBytes = 16;
inline constexpr int kPatchChannels = 32;

/// The most output channels whose sums one warp of a flash kernel holds. Two share a wider head.
inline constexpr int kMaxWarpChannels = 256;

/// The narrowest kernel that holds a head.
constexpr int width_for(int head_size) {
  if (head_size > 256) return 512;
  return head_size <= 64 ? 64 : head_size <= 80 ? 80 : head_size <= 128 ? 128 : 256;
}

/// The same for a layer with a cache, whose heads are whole patches.
constexpr int paged_width_for(int head_size) {
  return width_for(round_up(head_size, kPatchChannels));
}

FOVEAL_HOST_DEVICE constexpr int tile_bytes(int width, int rows) { return rows * width * 2; }

/// Bytes from the start of a tile to one chunk of one row.
FOVEAL_HOST_DEVICE constexpr int tile_offset(int width, int row, int chunk) {
  return (row >> 3) * tile_bytes(width, 8) + (chunk * 8 + (row & 7)) * kChunkBytes;
}

/// The same in an FP8 tile.
FOVEAL_HOST_DEVICE constexpr int fp8_offset(int width, int row, int chunk) {
  return (row >> 3) * width * 8 + ((chunk >> 2) * 32 + (row & 7) * 4 + (chunk & 3)) * 8;
}

/// The model's channel at one place of a stored query or key. `split_pairs` counts the rotary pairs
/// that the model keeps in two halves.
FOVEAL_HOST_DEVICE constexpr int source_channel(int stored, int split_pairs) {
  return stored < 2 * split_pairs ? (stored >> 1) + (stored & 1) * split_pairs : stored;
}

/// Threads that share one head, a chunk each: a power of two, so that they can sum by shuffles.
/// The widest head takes two warps.
FOVEAL_HOST_DEVICE constexpr int lanes_per_head(int width) {
  return width <= 64 ? 8 : width <= 128 ? 16 : width <= 256 ? 32 : 64;
}

}  // namespace foveal::cuda
