#pragma once

#include "backends/cuda/gemm/grouped.h"
#include "backends/cuda/moe/routing.h"
#include "backends/cuda/runtime/context.h"

// Products that take their tokens one at a time, for steps in which the gaps between kernels cost
// as much as the weights do. They run only on Hopper, and only where `suits_...` says so.

namespace foveal::cuda {

void prepare_gemv(Context& context);

/// For one token and no grouping. Weights that are not FP8 need no padding below.
bool suits_gemv(const Context& context, const GroupedGemm& gemm);
void run_gemv(const Context& context, const GroupedGemm& gemm);

/// All of a mixture after its router, which must be the last kernel enqueued.
struct GemvMoe {
  RouterLogits logits;
  WeightStack gates_and_ups;
  WeightStack downs;
  Activation activation = Activation::kNone;
  Matrix in;      // As for a grouped product.
  Matrix hidden;  // Contiguous, with a row for each choice of each token.
  Matrix out;
};

bool suits_gemv_moe(const Context& context, const GemvMoe& moe);
void run_gemv_moe(const Context& context, const GemvMoe& moe);

}  // namespace foveal::cuda
