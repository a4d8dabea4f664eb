#pragma once

#include "layers/decoder.h"
#include "layers/loader.h"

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

  /// For a step of one token a sequence, which the decoder has not run: returns the logits of
  /// their drafts, and keeps its guess at their hidden states, from which the next call may go on.
  virtual Matrix guess(const Step& step, const Decoder& decoder, const Head& head) const = 0;
};

/// The hidden states that a Drafter keeps in the cache.
class DrafterStates {
 public:
  DrafterStates(const Loader& in, int channels);

  int slot() const { return slot_; }

  /// Writes the state before each sequence's new tokens to the first of its rows in `to`.
  void read_previous(const Step& step, Matrix to) const;

  /// Keeps those rows of `hidden` after which a next step may start.
  void save(const Step& step, Matrix hidden) const;

 private:
  Matrix all(const Step& step) const;

  int channels_;
  int slot_;
};

}  // namespace foveal
