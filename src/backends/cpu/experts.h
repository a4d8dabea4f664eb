#pragma once

#include <memory>

#include "backends/cpu/context.h"
#include "ops/experts.h"

namespace foveal::cpu {

std::unique_ptr<Experts> make_experts(Context& context, const Experts::Spec& spec);

}  // namespace foveal::cpu
