#include "layers/loader.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <mutex>
#include <numeric>

#include "base/error.h"
#include "base/log.h"
#include "layers/formats/at_load.h"
#include "layers/formats/readers.h"
#include "ops/derived_weights.h"
#include "ops/random_matrix.h"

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

std::optional<Weight> read_if_quantized(Loader::Shared& shared, const std::string& prefix,
                                        const Shape& shape, bool has_bias) {
  if (shape.size() != 2) return std::nullopt;
  StoredMatrix matrix(shared.tensors, prefix + "weight", shape[0], shape[1],
                      shared.backend.traits().model_type);
  if (has_bias) matrix.expect_bias();
  return read_quantized(matrix);
}

Weight quantized_if_asked(const TensorStore& tensors, const Weight& plain, bool quantizable) {
  const WeightFormat& format = tensors.quantization()->at_load;
  return quantizable && format.quantized() ? quantized_at_load(plain, format) : plain;
}

/// Whether a shard of `size` channels begins and ends at the edges of groups.
bool keeps_groups(Shard shard, int64_t size, int group) {
  const int end = shard.first + shard.count;
  return group <= 1 || (shard.first % group == 0 && (end % group == 0 || end == size));
}

[[noreturn]] void refuse_shard(const Weight& weight, Shard shard, int group) {
  throw SplitError("a share of {} channels is not made of whole {} of {}", shard.count,
                   weight.is_fp8() ? "FP8 blocks" : "4-bit groups", group);
}

}  // namespace

bool Projection::stacks_above(const Projection& next) const {
  return weight.format() == next.weight.format() && weight.rows() % weight.format().group_rows == 0;
}

Projection Projection::fused(const std::vector<Projection>& parts) {
  const bool stacks =
      std::ranges::adjacent_find(parts, std::not_fn(&Projection::stacks_above)) == parts.end();
  std::vector<Weight> weights;
  std::vector<Weight> biases;
  for (const Projection& part : parts) {
    weights.push_back(stacks ? part.weight : dequantized(part.weight));
    if (!part.bias.empty()) biases.push_back(part.bias);
  }
  if (!stacks) warn_of_dequantizing();
  return {Weight::stacked(weights), Weight::stacked(biases)};
}

Projection Projection::outputs(Shard shard) const {
  const Weight shard_of_bias = bias.empty() ? bias : bias.row_range(shard.first, shard.count);
  if (keeps_groups(shard, weight.rows(), weight.format().group_rows)) {
    return {weight.row_range(shard.first, shard.count), shard_of_bias};
  }
  if (!may_cut_blocks) refuse_shard(weight, shard, weight.format().group_rows);
  warn_of_dequantizing();
  return {dequantized(weight).row_range(shard.first, shard.count), shard_of_bias};
}

Projection Projection::inputs(Shard shard, Rank rank) const {
  int group = weight.format().group_cols;
  const int finest = finest_group(weight.format());
  while (group > finest && !keeps_groups(shard, weight.cols(), group)) group /= 2;
  if (!keeps_groups(shard, weight.cols(), group)) refuse_shard(weight, shard, group);
  return {regrouped(weight, group).col_range(shard.first, shard.count), rank.once(bias)};
}

void warn_of_dequantizing() {
  static std::once_flag once;
  std::call_once(once, [] {
    log::warning(
        "Some matrices that run as one GEMM, such as an MLP's gate and up or a layer's experts, "
        "have formats that cannot be joined; they are held unquantized, and take more memory");
  });
}

Norm::Spec weightless_norm(int channels, float epsilon) {
  return {.weight = {std::vector(channels, 1.0f), 1, channels}, .epsilon = epsilon};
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
  const StoredTensor* tensor = shared_->tensors.peek(prefix_ + std::string(name));
  return tensor == nullptr ? std::nullopt : std::optional(tensor->shape);
}

bool Loader::stores_weight() const {
  return std::ranges::any_of(std::array{"weight", "weight_packed", "qweight"},
                             [&](const char* name) { return stored_shape(name).has_value(); });
}

Weight Loader::with_activations(const Weight& weight) const {
  const bool rounds =
      shared_->tensors.quantization()->fp8_activations && backend().traits().fp8_activations;
  return rounds ? weight.with_fp8_activations() : weight;
}

Weight Loader::weight(const Shape& shape) const {
  if (const std::optional<Weight> stored = read_if_quantized(*shared_, prefix_, shape, false)) {
    return dequantized(*stored);
  }
  return shared_->tensors.take(prefix_ + "weight", shape,
                               {.spread = dummy_spread(inputs_of(shape))});
}

Weight Loader::cache_scale(std::initializer_list<std::string_view> names) const {
  for (const std::string_view name : names) {
    if (!stored_shape(name)) continue;
    return read_cache_scale(shared_->tensors, prefix_ + std::string(name));
  }
  return {};
}

Weight Loader::vector(std::string_view name, int size) const {
  return shared_->tensors.take(prefix_ + std::string(name), {size}, {.spread = kDummyVectorSpread});
}

Weight Loader::tensor(std::string_view name, const Shape& shape, TensorStore::Use use) const {
  return shared_->tensors.take(prefix_ + std::string(name), shape, use);
}

float Loader::scalar(std::string_view name, float dummy) const {
  const Shape shape = stored_shape(name) == Shape{} ? Shape{} : Shape{1};
  return tensor(name, shape, {.mean = dummy}).to_floats(backend().traits().model_type).front();
}

std::vector<Weight> Loader::matrices(std::string_view name, int count, int outputs, int inputs,
                                     bool stored_inputs_first) const {
  TensorStore& tensors = shared_->tensors;
  const std::string full_name = prefix_ + std::string(name);
  std::vector<Weight> each;
  each.reserve(count);
  const WeightFormat dummy = tensors.quantization()->dummy_format(full_name, quantizable_);
  StoredMatrix matrix(tensors, full_name, outputs, inputs, backend().traits().model_type);
  for (int i = 0; i < count; ++i) {
    matrix.select({.index = i, .count = count, .inputs_first = stored_inputs_first});
    const std::optional<Weight> quantized =
        tensors.is_random() && dummy.quantized()
            ? random_matrix(dummy, random_bits(TensorStore::random_key(full_name), i), outputs,
                            inputs, dummy_spread(inputs))
            : read_quantized(matrix);
    if (!quantized) break;
    each.push_back(with_activations(*quantized));
  }
  if (!each.empty()) return each;

  const Shape shape =
      stored_inputs_first ? Shape{count, inputs, outputs} : Shape{count, outputs, inputs};
  const Weight all =
      tensors.take(full_name, shape, {.spread = dummy_spread(inputs), .row_dimensions = 2});
  for (int i = 0; i < count; ++i) {
    const Weight stored = all.row_range(i * shape[1], shape[1]);
    const Weight plain = stored_inputs_first ? stored.transposed() : stored;
    each.push_back(with_activations(quantized_if_asked(tensors, plain, quantizable_)));
  }
  return each;
}

Projection Loader::projection(const Shape& shape, bool has_bias) const {
  TensorStore& tensors = shared_->tensors;
  const int outputs = static_cast<int>(shape.front());
  const float gain = dummy_gain(prefix_, outputs);
  const float spread = gain * dummy_spread(inputs_of(shape));
  const std::string name = prefix_ + "weight";
  std::optional<Weight> weight = read_if_quantized(*shared_, prefix_, shape, has_bias);
  if (!weight) {
    weight =
        quantized_if_asked(tensors, tensors.take(name, shape, {.spread = spread}), quantizable_);
  }
  if (tensors.is_random()) {
    weight = random_matrix(tensors.quantization()->dummy_format(name, quantizable_),
                           TensorStore::random_key(name), outputs, weight->cols(), spread);
  }
  Projection projection{.weight = with_activations(*weight), .may_cut_blocks = rank_.count == 1};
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
