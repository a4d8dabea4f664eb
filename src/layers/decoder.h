#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "layers/branch.h"
#include "layers/loader.h"

namespace foveal {

/// A token mixer and a feed-forward network, each reading the stream through its own norm. Some
/// families normalize each branch again on its way back in.
struct DecoderLayer {
  std::unique_ptr<Norm> before_mixer;
  std::unique_ptr<Branch> mixer;
  std::unique_ptr<Norm> after_mixer;
  std::unique_ptr<Norm> before_feed_forward;
  std::unique_ptr<Branch> feed_forward;
  std::unique_ptr<Norm> after_feed_forward;
};

/// The token embedding and the output head. Ranks split both by token id.
class Vocabulary {
 public:
  struct Config {
    int size = 0;
    int channels = 0;
    bool tied = false;
    float embedding_scale = 1;
  };

  Vocabulary(const Loader& embedding, const Loader& head, const Config& config);

  const Config& config() const { return config_; }
  Rank rank() const { return rank_; }

  /// As Embedding::run, over the whole vocabulary.
  void embed(const TokenId* ids, const TokenId* latest, Matrix out) const;

  /// The float32 logits of `hidden`, in the workspace. Only rank 0's hold values.
  Matrix predict(Workspace& workspace, Matrix hidden) const;

 private:
  Config config_;
  Rank rank_;
  std::unique_ptr<Linear> head_;
  std::unique_ptr<Embedding> embedding_;
};

/// A language model: embeddings, with encoder rows in place of placeholders; layers; a last norm.
class Decoder {
 public:
  Decoder(Vocabulary vocabulary, std::vector<DecoderLayer> layers, std::unique_ptr<Norm> last_norm);

  /// One row for each of the step's tokens, in the step's workspace; or for only the `wanted` ones,
  /// which spares the others the last feed-forward network.
  Matrix forward(const Step& step, std::optional<std::span<const int32_t>> wanted = {}) const;

  /// `hidden` holds rows that `forward` gave.
  Matrix predict(Workspace& workspace, Matrix hidden) const {
    return vocabulary_.predict(workspace, hidden);
  }

 private:
  Vocabulary vocabulary_;
  std::vector<DecoderLayer> layers_;
  std::unique_ptr<Norm> last_norm_;
};

}  // namespace foveal
