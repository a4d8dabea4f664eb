#pragma once

#include <memory>

#include "backends/cuda/weight_loader.h"
#include "ops/delta_rule.h"

namespace foveal::cuda {

std::unique_ptr<DeltaRule> make_delta_rule(Context& context, WeightLoader& loader,
                                           const DeltaRule::Spec& spec);

}  // namespace foveal::cuda
