#pragma once

#include "backends/cuda/gemm/rounded_rows.h"
#include "backends/cuda/runtime/context.h"
#include "ops/norm.h"

namespace foveal::cuda {

/// One call of a Norm. The weight and the bias must not have been written by work that is still
/// enqueued.
struct NormCall {
  Norm::Kind kind = Norm::Kind::kRms;
  Matrix weight;
  Matrix bias;  // May have no data.
  float epsilon = 0;
  float weight_offset = 0;
  Matrix in;
  Matrix branch;  // If it has data, it is first added to `in`, which is float32.
  Matrix out;
  RoundedRows rounded;  // If it has values, `out` goes there too.
};

/// Whether the call may have `rounded`.
bool can_round_output(const NormCall& call);

void prepare_norm(Context& context);
void run_norm(const Context& context, const NormCall& call);

/// Runs `first` on the branch of `second`, and then `second`, as one kernel. Returns false, and
/// runs nothing, unless both are RMS norms without bias, of aligned rows that fit in registers.
bool try_both_norms(const Context& context, const NormCall& first, const NormCall& second);

}  // namespace foveal::cuda
