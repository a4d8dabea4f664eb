#include "models/gemma4/decoder.h"

#include <cmath>
#include <utility>
#include <vector>

#include "models/gemma4/assistant.h"
#include "ops/derived_weights.h"

namespace foveal {
namespace {

/// As in transformers, the factor on an embedding is rounded to the model's type.
float embedding_scale(const Loader& in, int channels) {
  return rounded_to(in.backend().traits().model_type, std::sqrt(static_cast<float>(channels)));
}

/// The 26B's experts, which run beside the MLP. The router reads the stream through its own norm.
class Gemma4Experts {
 public:
  Gemma4Experts(const Loader& in, const Gemma4Config& config)
      : before_(config.load_norm(in / "pre_feedforward_layernorm_2")),
        after_mlp_(config.load_norm(in / "post_feedforward_layernorm_1")),
        after_(config.load_norm(in / "post_feedforward_layernorm_2")) {
    const Moe::Config& moe = config.experts.value();
    const Loader router = in / "router";
    before_router_ =
        in.backend().make<Norm>({.weight = router.tensor("scale", {moe.channels}, {.mean = 1}),
                                 .epsilon = config.norm_epsilon});
    experts_ = in.backend().make<Experts>(
        {.router = (router / "proj").weight({moe.experts, moe.channels}),
         .routed = load_experts(in / "experts", moe.experts, moe.channels, moe.width),
         .active = moe.active,
         .activation = moe.activation,
         .max_rows = in.limits().tokens,
         .router_scale = 1 / std::sqrt(static_cast<float>(moe.channels)),
         .expert_scales = router.tensor("per_expert_scale", {moe.experts}, {.mean = 1})});
  }

  /// stream = scale × (stream + after(the MLP's output + the experts')), each of them normalized.
  void run_beside(const GatedMlp& mlp, const Norm& before, const Norm& after, float scale,
                  const Step& step, Residual& stream) const {
    const Matrix sparse = stream.spare(step.workspace);
    const Workspace::Scope scope(step.workspace);
    const Matrix routed_by = step.workspace.activations(sparse.rows, sparse.cols);
    const Partial dense = mlp.run(
        step, stream.normed(before, {sparse, before_.get()}, {routed_by, before_router_.get()}));
    experts_->route_and_run(routed_by, sparse, sparse);
    stream.add({dense, *after_mlp_}, {{sparse}, *after_}, after, scale);
  }

 private:
  std::unique_ptr<Norm> before_;
  std::unique_ptr<Norm> after_mlp_;
  std::unique_ptr<Norm> after_;
  std::unique_ptr<Norm> before_router_;
  std::unique_ptr<Experts> experts_;
};

// E2B and E4B give each layer an embedding of its own:
//
//   input = (norm(P x / sqrt(channels)) + table[token]) / sqrt(2)
//   stream += norm(W (gelu(G stream) × input))
//
// Both divisions lead only into an RMS norm, so they are left out and its epsilon is scaled
// instead. Every rank holds all of this.

class Gemma4LayerInputs final : public LayerInputs {
 public:
  Gemma4LayerInputs(const Loader& in, const Gemma4Config& config)
      : size_(config.layer_input_size),
        width_(size_ * static_cast<int>(config.attention.size())),
        table_((in / "embed_tokens_per_layer").weight({config.layer_input_vocabulary, width_})),
        lookup_(
            in.backend().make<Embedding>({.table = table_, .scale = embedding_scale(in, size_)})),
        pad_row_(in.backend(), mapped(table_.row_range(config.pad_token, 1),
                                      [scale = embedding_scale(in, size_)](float value) {
                                        return scale * value;
                                      })),
        projection_(in.linear((in / "per_layer_model_projection")
                                  .projection({width_, config.vocabulary.channels}, false),
                              in.limits().tokens)),
        norm_((in / "per_layer_projection_norm")
                  .norm(Norm::Kind::kRms, size_,
                        config.norm_epsilon * static_cast<float>(config.vocabulary.channels))) {}

  Matrix run(const Step& step, Matrix embeddings) const override {
    Workspace& workspace = step.workspace;
    Backend& backend = workspace.backend();
    const int tokens = embeddings.rows;
    const Matrix inputs = workspace.activations(tokens, width_);
    const Workspace::Scope scope(workspace);
    const Matrix rounded = workspace.activations(tokens, embeddings.cols);
    backend.run(CopyRows{.from = embeddings, .to = rounded, .count = tokens});
    projection_->run(rounded, inputs);
    const Matrix by_layer{inputs.data, inputs.dtype, tokens * (width_ / size_), size_, size_};
    norm_->run(by_layer, by_layer);

    const Matrix own = workspace.matrix(tokens, width_, DType::kFloat32);
    lookup_->run(step.tokens, step.latest_tokens, own);
    backend.run(CopyRows{.from = pad_row_.values().repeated_row(step.media.count),
                         .to = own,
                         .to_rows = step.media.token_rows,
                         .count = step.media.count});
    backend.run(CopyRows{.from = own, .to = inputs, .count = tokens, .add = true});
    return inputs;
  }

 private:
  int size_;
  int width_;  // Of all layers' inputs together.
  Weight table_;
  std::unique_ptr<Embedding> lookup_;
  DeviceTable pad_row_;  // The table's entry for every token of an image.
  std::unique_ptr<Linear> projection_;
  std::unique_ptr<Norm> norm_;
};

class Gemma4InputBranch {
 public:
  Gemma4InputBranch(const Loader& in, const Gemma4Config& config, int index)
      : own_(Shard{index, 1}.times(config.layer_input_size)) {
    const int channels = config.vocabulary.channels;
    const auto linear = [&](const char* name, const Shape& shape) {
      return in.linear((in / name).projection(shape, false), in.limits().tokens);
    };
    gate_ = linear("per_layer_input_gate", {own_.count, channels});
    output_ = linear("per_layer_projection", {channels, own_.count});
    after_ = (in / "post_per_layer_input_norm")
                 .norm(Norm::Kind::kRms, channels, 2 * config.norm_epsilon);
  }

  void run(float scale, const Step& step, Residual& stream) const {
    const Workspace::Scope scope(step.workspace);
    const Matrix hidden = stream.plain();
    const Matrix gates = step.workspace.activations(hidden.rows, own_.count);
    const Matrix input = step.layer_inputs.col_range(own_.first, own_.count);
    gate_->run(hidden, gates);
    step.workspace.backend().run(GateRows{gates, input, GateRows::Gate::kGeluTanh});
    output_->run(input, hidden);
    stream.add_whole(hidden, after_.get(), scale);
  }

 private:
  Shard own_;  // This layer's channels of the step's layer inputs.
  std::unique_ptr<Linear> gate_;
  std::unique_ptr<Linear> output_;
  std::unique_ptr<Norm> after_;
};

GatedMlp::Config gemma4_mlp(const Gemma4Config& config, int index) {
  GatedMlp::Config mlp = config.mlp;
  if (config.doubles_sharing_mlps && config.cache_owners.contains(index)) mlp.width *= 2;
  return mlp;
}

class Gemma4Layer final : public Layer {
 public:
  Gemma4Layer(const Loader& in, const Gemma4Config& config, int index, const Gemma4Layer* owner)
      : before_attention_(config.load_norm(in / "input_layernorm")),
        attention_(in / "self_attn", config.attention[index],
                   owner != nullptr ? &owner->attention_ : nullptr),
        after_attention_(config.load_norm(in / "post_attention_layernorm")),
        before_mlp_(config.load_norm(in / "pre_feedforward_layernorm")),
        mlp_(in / "mlp", gemma4_mlp(config, index)),
        after_mlp_(config.load_norm(in / "post_feedforward_layernorm")),
        scale_(in.scalar("layer_scalar", 1)) {
    if (config.experts) experts_.emplace(in, config);
    if (config.layer_input_size > 0) own_input_.emplace(in.unsplit(), config, index);
  }

  void run(const Step& step, Residual& stream) const override {
    stream.add(attention_.run(step, stream.normed(*before_attention_)), after_attention_.get());
    if (!own_input_) stream.drop_unwanted(step.workspace);  // Layer inputs have every row.
    const float scale = own_input_ ? 1 : scale_;
    if (experts_) {
      experts_->run_beside(mlp_, *before_mlp_, *after_mlp_, scale, step, stream);
    } else {
      stream.add(mlp_.run(step, stream.normed(*before_mlp_)), after_mlp_.get(), scale);
    }
    if (own_input_) own_input_->run(scale_, step, stream);
  }

 private:
  std::unique_ptr<Norm> before_attention_;
  Attention attention_;
  std::unique_ptr<Norm> after_attention_;
  std::unique_ptr<Norm> before_mlp_;
  GatedMlp mlp_;
  std::unique_ptr<Norm> after_mlp_;
  float scale_;  // Of the whole stream, at the layer's end.
  std::optional<Gemma4Experts> experts_;
  std::optional<Gemma4InputBranch> own_input_;
};

}  // namespace

Model load_gemma4_decoder(Gemma4Config config, const Gemma4Config* assistant, const Loader& root) {
  const Loader body = root / "model.language_model";
  config.vocabulary.embedding_scale = embedding_scale(body, config.vocabulary.channels);
  std::vector<const Gemma4Layer*> loaded;
  Model model = config.load(body, root / "lm_head", [&](const Loader& in, int index) {
    const auto owner = config.cache_owners.find(index);
    auto layer = std::make_unique<Gemma4Layer>(
        in, config, index, owner != config.cache_owners.end() ? loaded[owner->second] : nullptr);
    loaded.push_back(layer.get());
    return layer;
  });
  if (config.layer_input_size > 0) {
    model.decoder.set_layer_inputs(std::make_unique<Gemma4LayerInputs>(body.unsplit(), config));
  }
  if (assistant == nullptr) return model;
  const Loader in = root / kAssistantTensors;
  std::vector<std::unique_ptr<Layer>> layers;
  layers.reserve(assistant->cache_owners.size());
  for (const auto& [index, owner] : assistant->cache_owners) {
    layers.push_back(std::make_unique<Gemma4Layer>(in / "model.layers" / index, *assistant, index,
                                                   loaded[owner]));
  }
  model.drafter =
      load_gemma4_assistant(in, *assistant, config.vocabulary.channels, std::move(layers));
  return model;
}

}  // namespace foveal
