#pragma once

#include "backends/cuda/gemm/grouped.h"
#include "backends/cuda/moe/routing.h"
#include "backends/cuda/runtime/context.h"

// Products that take their tokens one at a time, for steps in which the gaps between kernels cost
// as much as the weights do. They run only on Hopper, and only where `suits_...` says so.

namespace foveal::cuda {

void prepare_vector_products(Context& context);

/// For one token and no grouping. Weights that are not FP8 need no padding below.
bool suits_vector_product(const Context& context, const GroupedProduct& product);
void run_vector_product(const Context& context, const GroupedProduct& product);

/// All of a mixture after its router, which must be the last kernel enqueued.
struct VectorMixture {
  RouterLogits logits;
  WeightStack gates_and_ups;
  WeightStack downs;
  Activation activation = Activation::kNone;
  Matrix in;      // As for a grouped product.
  Matrix hidden;  // Contiguous, with a row for each choice of each token.
  Matrix out;
};

bool suits_vector_mixture(const Context& context, const VectorMixture& mixture);
void run_vector_mixture(const Context& context, const VectorMixture& mixture);

}  // namespace foveal::cuda
