#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ops/backend.h"

namespace foveal::reference {

struct ExpertChoice {
  int expert;
  double weight;
};

/// Where a token with these finite router logits goes.
std::vector<ExpertChoice> choose_experts(std::span<const double> logits, int active,
                                         bool renormalize);

std::unique_ptr<Experts> make_experts(const Experts::Spec& spec, DType model_type);

}  // namespace foveal::reference
