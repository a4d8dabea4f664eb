#pragma once

// The shared-memory layout of grouped_sm80.cu and grouped_sm90.cu.

#include <cstdint>

namespace foveal::cuda {

/// Rows of 16-byte pieces in shared memory, swizzled so that one piece of eight consecutive rows
/// covers all the banks. Each thread of a block copies one piece of each of kCopies rows.
template <int kRows, int kRowPieces, int kThreads>
struct Panel {
  static constexpr int kPieces = kRowPieces;
  static constexpr int kRowBytes = kPieces * 16;
  static constexpr int kBytes = kRows * kRowBytes;
  static constexpr int kRowsPerCopy = kThreads / kPieces;
  static constexpr int kCopies = kRows / kRowsPerCopy;

  __device__ static int offset(int row, int piece) {
    return row * kRowBytes + (piece ^ (row * kPieces / 8 % kPieces)) * 16;
  }

  __device__ static int copied_row(int i) { return threadIdx.x / kPieces + i * kRowsPerCopy; }
  __device__ static int copied_piece() { return threadIdx.x % kPieces; }
  __device__ static int copied_offset(int i) {
    return offset(copied_row(0), copied_piece()) + i * kRowsPerCopy * kRowBytes;
  }
};

/// Starts copying a piece, and brings those of the next stages into the L2 cache.
__device__ __forceinline__ void copy_weight_piece(uint32_t to, const uint4* from) {
  asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16;" ::"r"(to), "l"(from)
               : "memory");
}

}  // namespace foveal::cuda
