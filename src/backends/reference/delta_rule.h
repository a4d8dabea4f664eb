#pragma once

#include <memory>

#include "ops/backend.h"

namespace foveal::reference {

std::unique_ptr<DeltaRule> make_delta_rule(const DeltaRule::Spec& spec, DType model_type);

}  // namespace foveal::reference
