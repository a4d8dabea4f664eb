#pragma once

#include <memory>

#include "backends/cuda/gemm/cublaslt.h"
#include "backends/cuda/weight_loader.h"
#include "ops/experts.h"

namespace foveal::cuda {

/// Throws LoadError if there are more experts than the kernels take, or they are not all alike.
std::unique_ptr<Experts> make_experts(Context& context, WeightLoader& loader, CublasLtGemm& cublas,
                                      const Experts::Spec& spec);

}  // namespace foveal::cuda
