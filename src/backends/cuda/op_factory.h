#pragma once

#include <memory>

#include "backends/cuda/gemm/cublaslt.h"
#include "backends/cuda/gemm/rounded_rows.h"
#include "backends/cuda/runtime/context.h"
#include "backends/cuda/weight_loader.h"

namespace foveal::cuda {

/// What all ops of one CUDA back end share.
struct Resources {
  Context& context;
  WeightLoader& loader;
  CublasLtGemm& cublas;
  RoundedInput& rounded;
};

#define FOVEAL_DECLARE(Name) \
  std::unique_ptr<Name> make(const Resources& shared, const Name::Spec& spec);
FOVEAL_FOR_EACH_OP(FOVEAL_DECLARE)
#undef FOVEAL_DECLARE

#define FOVEAL_DECLARE(Name) void run_row_op(const Context& context, const Name& op);
FOVEAL_FOR_EACH_ROW_OP(FOVEAL_DECLARE)
#undef FOVEAL_DECLARE

}  // namespace foveal::cuda
