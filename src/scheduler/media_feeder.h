#pragma once

#include <memory>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "cache/encoder_cache.h"
#include "scheduler/sequence.h"
#include "scheduler/step.h"

namespace foveal {

/// Finds the encoder rows for each prefill chunk, and schedules the encoding of uncached items.
///
/// Between steps a sequence pins only the image or video that it is partway through, which it can
/// finish without further rows. So sequences cannot deadlock on the encoder cache, and a prompt's
/// items need not all fit in it at once.
///
/// A long video's pieces are decoded only for a running sequence that has reached them, and only if
/// the encoder cache lacks them. The sequence sits out the steps in which its next piece is late.
class MediaFeeder {
 public:
  struct Chunk {
    int end = 0;
    std::vector<SequenceStep::MediaRow> rows;
    std::vector<EncoderCache::Entry*> new_pins;  // The caller moves these to `Run::pins`.
    bool awaits_pixels = false;                  // It ends at a piece that is not yet decoded.
  };

  /// A piece that could not be decoded.
  struct Failure {
    RequestId id = 0;
    int item = 0;  // An index into the prompt's media.
    RequestError error;
  };

  /// A step encodes at most `step_rows` rows, or else a single item.
  MediaFeeder(int cache_rows, int step_rows) : cache_(cache_rows), step_rows_(step_rows) {}

  const EncoderCache& cache() const { return cache_; }

  /// Returns the chunk from `start` to `end`, cut short at an item that must wait for a later step.
  /// After such a cut the step pins nothing more, so that later sequences cannot starve this one.
  Chunk feed(const Sequence& sequence, int start, int end);

  /// If the token at `index` needs a piece to be decoded first, the start of its span.
  std::optional<int> undecoded_span_at(const Prompt& prompt, int index) const;
  bool is_decoding() const { return !readings_.empty(); }
  /// Returns the failures since the last call.
  std::vector<Failure> take_failures() { return std::exchange(failures_, {}); }

  /// Ends the step, and returns what it must encode.
  std::vector<EncodeJob> close_step();
  /// Unpins the items that the sequence has finished with. Call it after `close_step`.
  void advance(Sequence& sequence);

  /// Makes the items that the sequence encoded available to other sequences.
  void publish(const Sequence& sequence);
  /// Unpins the sequence's items, and drops those that it encoded but did not publish.
  void release(Sequence& sequence);
  /// After non-finite logits: drops the published entries of the sequence's items.
  void forget(const Sequence& sequence);

 private:
  struct Reading {
    const PieceSource* source = nullptr;
    int piece_index = 0;
    std::unique_ptr<PieceReader> reader;
  };

  EncoderCache::Entry* pin(const Sequence& sequence, int index, Chunk& chunk);
  std::shared_ptr<const MediaItem> find_decoded(const Sequence& sequence, int index);

  EncoderCache cache_;
  int step_rows_;
  std::unordered_map<EncoderCache::Owner, Reading> readings_;
  std::vector<Failure> failures_;
  // The state of the step being planned.
  std::vector<EncodeJob> jobs_;
  int job_rows_ = 0;
  bool blocked_ = false;
};

}  // namespace foveal
