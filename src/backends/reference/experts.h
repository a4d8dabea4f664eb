#pragma once

#include <span>
#include <vector>

namespace foveal::reference {

struct ExpertChoice {
  int expert;
  double weight;
};

/// The experts that a token goes to, with their weights. Its router `logits` must be finite.
std::vector<ExpertChoice> choose_experts(std::span<const double> logits, int active,
                                         bool renormalize);

}  // namespace foveal::reference
