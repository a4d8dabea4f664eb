#pragma once

#include <cstdint>

#include "backends/cuda/op_factory.h"
#include "ops/rows.h"
#include "ops/weight.h"

// Elementwise ops: each element of the output is computed independently of the others.

namespace foveal::cuda {

/// One call of an Embedding.
struct LookUpRows {
  Matrix table;
  TokenId first_id = 0;
  float scale = 1;
  const TokenId* ids = nullptr;
  const TokenId* latest = nullptr;
  Matrix to;
};

/// One part of a Weight of random values.
struct DrawRows {
  RandomValues values;
  int64_t first = 0;
  int64_t stride = 0;
  Matrix to;
};

void prepare_row_ops(Context& context);

/// op_factory.h declares the overloads for the ops of `RowOp`.
void run_row_op(const Context& context, const LookUpRows& op);
void run_row_op(const Context& context, const DrawRows& op);

}  // namespace foveal::cuda
