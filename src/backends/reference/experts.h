#pragma once

#include <memory>

#include "ops/backend.h"

namespace foveal::reference {

std::unique_ptr<Experts> make_experts(const Experts::Spec& spec, DType model_type);

}  // namespace foveal::reference
