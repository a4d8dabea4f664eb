#pragma once

#include <memory>

#include "backends/cpu/context.h"
#include "ops/delta_rule.h"

namespace foveal::cpu {

std::unique_ptr<DeltaRule> make_delta_rule(Context& context, const DeltaRule::Spec& spec);

}  // namespace foveal::cpu
