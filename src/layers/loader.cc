#include "layers/loader.h"

#include <cmath>
#include <functional>
#include <numeric>

#include "base/error.h"

namespace foveal {
namespace {

constexpr float kDummyVectorSpread = 0.02f;

/// A dummy GEMM keeps the variance of its input, so values stay finite and never zero.
float dummy_spread(double inputs) { return static_cast<float>(std::sqrt(3 / inputs)); }

double inputs_of(const Shape& shape) {
  return std::reduce(shape.begin() + 1, shape.end(), 1.0, std::multiplies());
}

/// The factor on a projection's dummy values. Attention and DeltaNet average over the context, so
/// with random weights they give every token nearly the same output. At full size that would swamp
/// the embeddings, whose deviation is 1 / sqrt(channels), and an MoE router would send all tokens
/// to the same few experts. So their output projections give a quarter of an embedding at most.
float dummy_gain(std::string_view prefix, int outputs) {
  const bool ends_mixer = prefix.ends_with(".o_proj.") || prefix.ends_with(".out_proj.");
  return ends_mixer ? 0.25f / std::sqrt(static_cast<float>(outputs)) : 1;
}

void require_whole_blocks(const Weight& weight, Shard shard) {
  if (!weight.is_fp8() || (shard.first % kScaleBlock == 0 && shard.count % kScaleBlock == 0))
    return;
  throw SplitError("a share of {} channels is not made of whole FP8 blocks of {}", shard.count,
                   kScaleBlock);
}

}  // namespace

Projection Projection::fused(std::initializer_list<Projection> parts) {
  std::vector<Weight> weights;
  std::vector<Weight> biases;
  for (const Projection& part : parts) {
    if (part.weight.is_fp8() != parts.begin()->weight.is_fp8()) {
      throw LoadError(
          "projections of one input, such as q, k and v, must be all FP8 in whole blocks "
          "of 128x128, or none; serve a checkpoint that treats them alike");
    }
    weights.push_back(part.weight);
    if (!part.bias.empty()) biases.push_back(part.bias);
  }
  return {Weight::stacked(weights), Weight::stacked(biases)};
}

Projection Projection::outputs(Shard shard) const {
  require_whole_blocks(weight, shard);
  return {weight.row_range(shard.first, shard.count),
          bias.empty() ? bias : bias.row_range(shard.first, shard.count)};
}

Projection Projection::inputs(Shard shard, Rank rank) const {
  require_whole_blocks(weight, shard);
  return {weight.col_range(shard.first, shard.count), rank.once(bias)};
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

Loader Loader::quantizable() const {
  Loader part = *this;
  part.quantizable_ = true;
  return part;
}

std::optional<Shape> Loader::stored_shape(std::string_view name) const {
  return shared_->tensors.stored_shape(prefix_ + std::string(name));
}

Weight Loader::weight(const Shape& shape) const {
  return shared_->tensors.take(prefix_ + "weight", shape,
                               {.spread = dummy_spread(inputs_of(shape))});
}

Weight Loader::vector(std::string_view name, int size) const {
  return shared_->tensors.take(prefix_ + std::string(name), {size}, {.spread = kDummyVectorSpread});
}

std::vector<Weight> Loader::matrices(std::string_view name, int count, int outputs, int inputs,
                                     bool stored_inputs_first) const {
  const Shape shape =
      stored_inputs_first ? Shape{count, inputs, outputs} : Shape{count, outputs, inputs};
  const Weight all = shared_->tensors.take(
      prefix_ + std::string(name), shape,
      {.spread = dummy_spread(inputs), .may_be_fp8 = quantizable_, .row_dimensions = 2});
  std::vector<Weight> each;
  for (int i = 0; i < count; ++i) {
    const Weight stored = all.row_range(i * shape[1], shape[1]);
    each.push_back(stored_inputs_first ? stored.transposed() : stored);
  }
  return each;
}

Projection Loader::projection(const Shape& shape, bool has_bias) const {
  const int outputs = static_cast<int>(shape.front());
  const float gain = dummy_gain(prefix_, outputs);
  Projection projection{
      .weight = shared_->tensors.take(
          prefix_ + "weight", shape,
          {.spread = gain * dummy_spread(inputs_of(shape)), .may_be_fp8 = quantizable_})};
  if (has_bias) {
    const Weight bias =
        shared_->tensors.take(prefix_ + "bias", {outputs}, {.spread = gain * kDummyVectorSpread});
    projection.bias = Weight(bias.parts().front().values, outputs, 1);
  }
  return projection;
}

std::unique_ptr<Linear> Loader::linear(const Projection& projection, int max_rows,
                                       Activation activation) const {
  return backend().make<Linear>({.weight = projection.weight,
                                 .bias = projection.bias,
                                 .activation = activation,
                                 .max_rows = max_rows});
}

Norm::Spec Loader::norm_spec(Norm::Kind kind, int channels, float epsilon, float offset) const {
  const TensorStore::Use near_one{.mean = 1 - offset, .spread = 0.1f};
  Norm::Spec spec{.kind = kind,
                  .weight = shared_->tensors.take(prefix_ + "weight", {channels}, near_one),
                  .epsilon = epsilon,
                  .weight_offset = offset};
  if (kind == Norm::Kind::kLayer) spec.bias = vector("bias", channels);
  return spec;
}

std::unique_ptr<Norm> Loader::norm(Norm::Kind kind, int channels, float epsilon,
                                   float offset) const {
  return backend().make<Norm>(norm_spec(kind, channels, epsilon, offset));
}

int Loader::claim_cache(const CacheNeed& need) const {
  shared_->cache_needs.push_back(need);
  return static_cast<int>(shared_->cache_needs.size()) - 1;
}

}  // namespace foveal
