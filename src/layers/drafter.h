#pragma once

#include "layers/decoder.h"

namespace foveal {

/// A small model that guesses the next tokens from the decoder's hidden states.
///
/// A token's input to it is that token's embedding and the hidden state of the token before. So
/// what it caches for a token depends on no later one, and is shared by the prefix cache like any
/// layer's. The hidden states of a sequence's last tokens are a recurrent state, of one piece for
/// each.
class Drafter {
 public:
  virtual ~Drafter() = default;

  /// The cache slot of those hidden states. That of the token at index i is piece i modulo their
  /// number.
  virtual int state_slot() const = 0;

  /// Brings its cache up to date with a step for whose every token `decoder` gave `hidden`.
  virtual void follow(const Step& step, const Decoder& decoder, Matrix hidden) const = 0;

  /// For a step of one token a sequence, which the decoder has not run: returns its guess at their
  /// hidden states, from which the head predicts the drafts. The next call may go on from them.
  virtual Matrix guess(const Step& step, const Decoder& decoder) const = 0;
};

}  // namespace foveal
