#pragma once

#include <span>
#include <vector>

#include "ops/experts.h"

namespace foveal::reference {

struct ExpertChoice {
  int expert;
  double weight;
};

/// The experts that a token goes to, with their weights. Its router `logits` must be finite.
std::vector<ExpertChoice> choose_experts(std::span<const double> logits, const Experts::Spec& spec,
                                         DType model_type);

}  // namespace foveal::reference
