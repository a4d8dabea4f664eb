#include "chat/pooling/activation.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace foveal {
namespace {

double dot_product(std::span<const float> a, std::span<const float> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0, std::plus(),
                            [](double x, double y) { return x * y; });
}

/// As in PyTorch, a vector of zeros stays one.
double length_to_divide_by(std::span<const float> values) {
  return std::max(std::sqrt(dot_product(values, values)), 1e-12);
}

}  // namespace

std::vector<float> activate(std::vector<float> row, const PoolingParams& params,
                            const PoolingInfo& model) {
  const bool activates = params.use_activation.value_or(model.use_activation);
  if (model.is_reranker()) {
    const double logit = row.size() == 2 ? double{row[1]} - row[0] : row[0];
    return {static_cast<float>(activates ? 1 / (1 + std::exp(-logit)) : logit)};
  }
  row.resize(params.dimensions.value_or(model.dimensions.value_or(model.width)));
  if (!activates) return row;
  const double length = length_to_divide_by(row);
  for (float& value : row) value = static_cast<float>(value / length);
  return row;
}

float cosine_similarity(std::span<const float> a, std::span<const float> b) {
  return static_cast<float>(dot_product(a, b) / length_to_divide_by(a) / length_to_divide_by(b));
}

}  // namespace foveal
