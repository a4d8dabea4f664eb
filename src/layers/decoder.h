#pragma once

#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "layers/branch.h"
#include "layers/vocabulary.h"

namespace foveal {

/// One layer of a decoder. A family implements it itself if DecoderLayer does not fit.
class Layer {
 public:
  virtual ~Layer() = default;

  /// Reads the residual stream and adds to it. Once tokens have stopped mixing, it may call
  /// `stream.drop_unwanted`, which saves work in the last layer.
  virtual void run(const Step& step, Residual& stream) const = 0;
};

/// The usual layer: a token mixer (attention or DeltaNet), then a feed-forward network (an MLP or
/// an MoE), each reading the stream through its own norm.
class DecoderLayer final : public Layer {
 public:
  /// The two `after_` norms may be null. Some families have them, to normalize a branch's output.
  struct Parts {
    std::unique_ptr<Norm> before_mixer;
    std::unique_ptr<Branch> mixer;
    std::unique_ptr<Norm> after_mixer;
    std::unique_ptr<Norm> before_feed_forward;
    std::unique_ptr<Branch> feed_forward;
    std::unique_ptr<Norm> after_feed_forward;
  };

  explicit DecoderLayer(Parts parts) : parts_(std::move(parts)) {}

  void run(const Step& step, Residual& stream) const override;

 private:
  Parts parts_;
};

/// What a model computes from its tokens, once, for all layers to read beside the stream.
class LayerInputs {
 public:
  virtual ~LayerInputs() = default;

  /// Returns `Step::layer_inputs`, in the workspace. `embeddings` is the stream at its start.
  virtual Matrix run(const Step& step, Matrix embeddings) const = 0;
};

/// A language model up to its head: embeddings, with encoder rows in place of placeholders; layers;
/// a last norm.
class Decoder {
 public:
  Decoder(TokenEmbedding embedding, std::vector<std::unique_ptr<Layer>> layers,
          std::unique_ptr<Norm> last_norm);

  void set_layer_inputs(std::unique_ptr<LayerInputs> inputs) { layer_inputs_ = std::move(inputs); }

  /// The hidden states of the step's tokens, in the step's workspace. With `wanted`, it gives only
  /// those rows, and the others may skip the last feed-forward network.
  Matrix forward(const Step& step, std::optional<std::span<const int32_t>> wanted = {}) const;

  /// The float32 embeddings of the step's tokens.
  void embed(const Step& step, Matrix out) const;

 private:
  TokenEmbedding embedding_;
  std::vector<std::unique_ptr<Layer>> layers_;
  std::unique_ptr<Norm> last_norm_;
  std::unique_ptr<LayerInputs> layer_inputs_;  // May be null.
};

}  // namespace foveal
