#pragma once

#include "backends/cuda/gemm/grouped.h"
#include "backends/cuda/moe/routing.h"

// The GEMM kernels' entry points and limits. `prepare_...` loads a kernel; `run_...` enqueues it.

namespace foveal::cuda {

/// How a weight suits the GEMV's shared memory. Oversize tiles run, but in fewer, larger blocks.
enum class GemvFit { kFits, kOversizeTiles, kTooWide };
GemvFit gemv_fit(const Context& context, const GroupedGemm& gemm);

/// For one token and no grouping. A 16-bit weight needs no padding rows.
void run_gemv(const Context& context, const GroupedGemm& gemm);
void prepare_gemv(Context& context);

/// An MoE layer after its router, which must be the last kernel enqueued.
struct GemvMoe {
  RouterLogits logits;
  WeightStack gates_and_ups;
  WeightStack downs;
  Activation activation = Activation::kNone;
  Matrix in;      // It satisfies `suits_grouped_gemm`.
  Matrix hidden;  // Contiguous, with a row for each choice of each token.
  Matrix out;
};

bool gemv_fits_moe(const GemvMoe& moe);
void run_gemv_moe(const Context& context, const GemvMoe& moe);

inline constexpr int kMaxSkinnyRows = 16;
inline constexpr int kSkinnyStepInputs = 32;  // The input's width must be a multiple.

/// Takes one 16-bit weight. The bits of a row's result do not depend on the number of rows.
void run_skinny_gemm(const Context& context, const GroupedGemm& gemm);
void prepare_skinny_gemm(Context& context);

void run_grouped_skinny(const Context& context, const GroupedGemm& gemm);
void prepare_grouped_skinny(Context& context);

/// These two kernels take no bias, an activation only with a gate, and only an `out` that is
/// aligned and has the type of `in`.
void run_grouped_sm80(const Context& context, const GroupedGemm& gemm);
void prepare_grouped_sm80(Context& context);
void run_grouped_sm90(const Context& context, const GroupedGemm& gemm);
void prepare_grouped_sm90(Context& context);

inline constexpr int kGatedTileTokens = 128;
inline constexpr int kGatedHalfRows = 128;  // The most gate rows in a tile. It has as many up rows.

struct GatedTiling {
  int token_rows;  // In a TMA box of tokens.
  int half_rows;   // In a TMA box of weights, which makes as many outputs.
  int cluster;     // Blocks: 1 up to kGatedTileTokens tokens, and then 2.
  int tiles_down;  // Counting a cluster's as one.
  int tiles_across;
};

GatedTiling plan_gated_tiles(int sms, const Matrix& out);

/// Takes one 16-bit weight, SiLU or tanh GELU, no bias, and aligned matrices of one type.
void run_gated_gemm(const Context& context, const GroupedGemm& gemm);
void prepare_gated_gemm(Context& context);

}  // namespace foveal::cuda
