#pragma once

#include <memory>

#include "layers/drafter.h"

namespace foveal {

/// A checkpoint's multi-token prediction (MTP) head: one decoder layer, whose input for token i is
/// join([norm(embedding of token i), norm(hidden state of token i - 1)]), at the position of token
/// i - 1. Token 0 has no such input, so the layer's attention must skip it.
class Mtp final : public Drafter {
 public:
  struct Parts {
    std::unique_ptr<Norm> embedding_norm;
    std::unique_ptr<Norm> hidden_norm;
    std::unique_ptr<Linear> join;
    DecoderLayer::Parts layer;
    std::unique_ptr<Norm> last_norm;
  };

  Mtp(const Loader& in, int channels, Parts parts);

  int state_slot() const override { return states_.slot(); }
  void follow(const Step& step, const Decoder& decoder, Matrix hidden) const override;
  Matrix guess(const Step& step, const Decoder& decoder, const Head& head) const override;

 private:
  Residual begin(const Step& step, const Decoder& decoder, Matrix hidden) const;

  int channels_;
  Collective* collective_;
  Parts parts_;
  DrafterStates states_;
};

}  // namespace foveal
