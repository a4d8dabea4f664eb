#pragma once

#include <array>

#include "backends/cuda/gemm/grouped.h"
#include "backends/cuda/gemm/rounded_rows.h"

// The GEMM of FP8 weights and FP8 activations (w8a8_sm90.cu).

namespace foveal::cuda {

inline constexpr int kW8a8GroupTokens = 64;  // For each consumer warpgroup.

/// The weight rows in each of a tile's two halves. With a gate these are gate rows and their up
/// rows; without, the second half follows the first.
inline constexpr std::array kW8a8HalfRows{16, 24, 32, 48, 64, 96, 128};

struct W8a8Tiling {
  int half_rows = 0;
  int groups = 1;   // Consumer warpgroups: 1 or 2.
  int cluster = 1;  // Or 2: blocks whose tokens follow each other, and that share their weights.
  /// The kernel whose epilogue takes any activation and any `out`. Its halves have 32 rows. The
  /// others need an aligned 16-bit `out`, and know exact GELU only as an expert's gate.
  bool general = false;

  int tokens() const { return groups * kW8a8GroupTokens; }
};

/// `in` gives only the shape of the input.
struct W8a8Gemm : GroupedGemm {
  RoundedRows rounded_in;
  /// If it has values, they are written in place of `out`, which gives only the shape and type.
  /// That needs a gate, and halves of kScaleBlock rows.
  RoundedRows rounded_out;
};

void prepare_w8a8(Context& context);

/// A Grouping needs halves of kScaleBlock rows, no cluster, and row tiles within `tokens()`.
void run_w8a8(const Context& context, const W8a8Tiling& tiling, const W8a8Gemm& gemm);

}  // namespace foveal::cuda
