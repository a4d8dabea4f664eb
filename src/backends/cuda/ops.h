#pragma once

#include <memory>

#include "backends/cuda/gemm/cublaslt.h"
#include "backends/cuda/runtime/context.h"
#include "backends/cuda/weight_loader.h"

// The Linear, Embedding, Norm and Sampler ops. Each checks its arguments and enqueues kernels.

namespace foveal::cuda {

std::unique_ptr<Linear> make_linear(Context& context, WeightLoader& loader, CublasLtGemm& cublas,
                                    const Linear::Spec& spec);
std::unique_ptr<Embedding> make_embedding(Context& context, WeightLoader& loader,
                                          const Embedding::Spec& spec);
std::unique_ptr<Norm> make_norm(Context& context, WeightLoader& loader, const Norm::Spec& spec);
std::unique_ptr<Sampler> make_sampler(Context& context, const Sampler::Spec& spec);

}  // namespace foveal::cuda
