#pragma once

#include "backends/cuda/gemm/grouped.h"

// The GEMM kernels for 4-bit weights and 16-bit activations. Each takes a GroupedGemm whose weights
// have `four_bit` set, with any epilogue and any output.
//
// A row's sum runs over K in an order that only the weight's width and `splits` decide.

namespace foveal::cuda {

/// How a GEMM is cut into thread blocks.
struct FourBitTiling {
  bool wgmma = false;   // Which kernel: tiled_sm90.cu, or else skinny.cu.
  int tile_rows = 0;    // Of the input: a power of two in the kernel's range. No RowTile has more.
  int strips = 0;       // Of the weight, in a thread block.
  int splits = 1;       // Split-K: among a block's warps in the skinny kernel, else over a cluster.
  int depth = 1;        // Skinny kernel: the blocks that a warp takes from each stage of the ring.
  int resident = 1;     // wgmma kernel: the persistent thread blocks for each SM.
  int ring_bytes = 0;   // The most shared memory to use, if the GPU has that much.
  int least_bytes = 0;  // Skinny kernel: the least to ask for, which keeps blocks apart.
};

/// The strips that hold a GEMM's outputs.
FOVEAL_HOST_DEVICE inline int strips_of(const GroupedGemm& gemm) {
  return ceil_div(gemm.weight_rows(), kStripRows);
}

inline constexpr int kMaxFourBitSkinnyRows = 64;

/// The most strips × splits of the skinny kernel.
constexpr int most_skinny_warps(int tile_rows) { return tile_rows == 8 ? 24 : 12; }

/// For any GPU, with tiles of 8 to kMaxFourBitSkinnyRows rows.
void run_four_bit_skinny(const Context& context, const GroupedGemm& gemm,
                         const FourBitTiling& tiling);
void prepare_four_bit_skinny(Context& context, const FourBitStack& stack);

/// For an input that holds packs, with tiles of 16 to kLargeTileRows rows by 4, 8, 12 or 16 strips,
/// and up to 8 splits.
void run_four_bit_sm90(const Context& context, const GroupedGemm& gemm,
                       const FourBitTiling& tiling);
void prepare_four_bit_sm90(Context& context, const FourBitStack& stack);

}  // namespace foveal::cuda
