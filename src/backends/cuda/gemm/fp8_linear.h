#pragma once

#include <memory>

#include "backends/cuda/gemm/large_gemm.h"
#include "backends/cuda/weight_loader.h"

namespace foveal::cuda {

/// A Linear whose weight is FP8. Up to a few hundred rows read the codes themselves; for more, each
/// call first rounds the weight to the model's type, in memory that all such layers share.
std::unique_ptr<Linear> make_fp8_linear(Context& context, WeightLoader& loader, LargeGemm& large,
                                        const Linear::Spec& spec);

}  // namespace foveal::cuda
