#include "layers/loader.h"

#include <cmath>
#include <functional>
#include <numeric>

namespace foveal {
namespace {

constexpr TensorStore::Dummy kDummyBias{.mean = 0, .spread = 0.02f};

}  // namespace

Projection Projection::fused(std::initializer_list<Projection> parts) {
  std::vector<Weight> weights;
  std::vector<Weight> biases;
  for (const Projection& part : parts) {
    weights.push_back(part.weight);
    if (!part.bias.empty()) biases.push_back(part.bias);
  }
  return {Weight::stacked(weights), Weight::stacked(biases)};
}

Projection Projection::outputs(Share share) const {
  return {weight.row_range(share.first, share.count),
          bias.empty() ? bias : bias.row_range(share.first, share.count)};
}

Projection Projection::inputs(Share share, Rank rank) const {
  return {weight.col_range(share.first, share.count), rank.once(bias)};
}

DeviceTable::DeviceTable(Backend& backend, const Weight& weight) {
  const Backend::Traits& traits = backend.traits();
  std::vector<std::byte> stored(weight.size() * size_of(traits.model_type));
  std::vector<std::byte> converted(weight.size() * size_of(traits.activation_type));
  weight.read(traits.model_type, stored.data());
  convert(stored.data(), traits.model_type, converted.data(), traits.activation_type,
          weight.size());

  memory_ = backend.allocate(converted.size());
  backend.upload(memory_.get(), converted.data(), converted.size());
  values_ = {memory_.get(), traits.activation_type, static_cast<int>(weight.rows()),
             static_cast<int>(weight.cols()), weight.cols()};
}

Loader Loader::operator/(std::string_view name) const {
  Loader child = *this;
  child.prefix_.append(name).push_back('.');
  return child;
}

Loader Loader::unsplit() const {
  Loader whole = *this;
  whole.rank_ = {};
  return whole;
}

bool Loader::stores_weight() const { return shared_->tensors.stores(prefix_ + "weight"); }

Weight Loader::weight(const Shape& shape) const {
  // A dummy product keeps the variance of its input, so values stay finite and never zero.
  const double inputs = std::reduce(shape.begin() + 1, shape.end(), 1.0, std::multiplies());
  return shared_->tensors.take(prefix_ + "weight", shape,
                               {.spread = static_cast<float>(std::sqrt(3 / inputs))});
}

Projection Loader::projection(const Shape& shape, bool has_bias) const {
  Projection projection{.weight = weight(shape)};
  if (has_bias) {
    const Weight row = shared_->tensors.take(prefix_ + "bias", {shape.front()}, kDummyBias);
    projection.bias = Weight(row.parts().front().values, shape.front(), 1);
  }
  return projection;
}

std::unique_ptr<Linear> Loader::linear(const Projection& projection, int max_rows,
                                       Activation activation) const {
  return backend().make_linear({.weight = projection.weight,
                                .bias = projection.bias,
                                .activation = activation,
                                .max_rows = max_rows});
}

Norm::Spec Loader::norm_spec(Norm::Kind kind, int channels, float epsilon, float offset) const {
  const TensorStore::Dummy near_one{.mean = 1 - offset, .spread = 0.1f};
  Norm::Spec spec{.kind = kind,
                  .weight = shared_->tensors.take(prefix_ + "weight", {channels}, near_one),
                  .epsilon = epsilon,
                  .weight_offset = offset};
  if (kind == Norm::Kind::kLayer) {
    spec.bias = shared_->tensors.take(prefix_ + "bias", {channels}, kDummyBias);
  }
  return spec;
}

std::unique_ptr<Norm> Loader::norm(Norm::Kind kind, int channels, float epsilon,
                                   float offset) const {
  return backend().make_norm(norm_spec(kind, channels, epsilon, offset));
}

int Loader::claim_cache(const CacheNeed& need) const {
  shared_->cache_needs.push_back(need);
  return static_cast<int>(shared_->cache_needs.size()) - 1;
}

}  // namespace foveal
