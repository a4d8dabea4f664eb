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

/// Rows, and an RMS norm without a bias or no norm.
struct JunctionNorm {
  Matrix rows;
  const void* weight = nullptr;
  float epsilon = 0;
  float weight_offset = 0;
};

/// A Junction as one kernel.
struct JunctionCall {
  static constexpr int kReads = 3;

  Matrix stream;
  JunctionNorm branch;
  JunctionNorm beside;
  JunctionNorm sum;  // It has no rows.
  float scale = 1;
  JunctionNorm reads[kReads];
  RoundedRows rounded;  // If it has values, the first read goes there too.
};

/// Whether the rows are aligned, and fit in a block's registers.
bool can_run_junction(const JunctionCall& call);
void run_junction(const Context& context, const JunctionCall& call);

}  // namespace foveal::cuda
