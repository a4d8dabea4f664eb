#pragma once

#include <memory>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "cache/encoder_cache.h"
#include "scheduler/encoder_pacer.h"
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
///
/// Beside streams, a large item is encoded in slices, one a step, which its sequence sits out too.
/// Nothing else is encoded meanwhile.
class MediaFeeder {
 public:
  struct Chunk {
    int end = 0;
    std::vector<SequenceStep::MediaRow> rows;
    std::vector<EncoderCache::Entry*> new_pins;  // The caller moves these to `Run::pins`.
    bool awaits_item = false;  // It ends at an item that is being decoded, or encoded in slices.
  };

  /// A piece that could not be decoded.
  struct Failure {
    RequestId id = 0;
    int item = 0;  // An index into the prompt's media.
    RequestError error;
  };

  /// A step encodes at most `step_rows` rows, or else a single item.
  MediaFeeder(int cache_rows, int step_rows, EncoderPacer pacer)
      : cache_(cache_rows), step_rows_(step_rows), pacer_(pacer) {}

  const EncoderCache& cache() const { return cache_; }
  EncoderPacer& pacer() { return pacer_; }

  /// Begins a step. Unless it is `paced`, it encodes whole items, and all that is left of a sliced
  /// one.
  void open_step(bool paced);
  bool is_slicing() const { return sliced_.has_value(); }

  /// Returns the chunk from `start` to `end`, cut short at an item that must wait for a later step.
  /// After such a cut the step pins nothing more, so that later sequences cannot starve this one.
  Chunk feed(const Sequence& sequence, int start, int end);

  /// If the token at `index` needs a piece to be decoded first, the start of its span.
  std::optional<int> undecoded_span_at(const Prompt& prompt, int index) const;
  bool is_decoding() const { return !readings_.empty(); }
  /// Returns the failures since the last call.
  std::vector<Failure> take_failures() { return std::exchange(failures_, {}); }

  /// Ends the step, and gives it what it must encode. A plan with no sequences will not run.
  void close_step(StepPlan& plan);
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

  struct Sliced {
    EncodeSlice last;  // The slice that ran last, or an empty one.
    EncoderCache::Owner owner = 0;
    /// Its pinned entry. Null if the next step finishes it, and so may read the entry too.
    EncoderCache::Entry* entry = nullptr;
  };

  void unpin_sliced();
  EncoderCache::Entry* pin(const Sequence& sequence, int index, Chunk& chunk);
  std::shared_ptr<const MediaItem> find_decoded(const Sequence& sequence, int index);

  EncoderCache cache_;
  int step_rows_;
  EncoderPacer pacer_;
  std::optional<Sliced> sliced_;
  std::unordered_map<EncoderCache::Owner, Reading> readings_;
  std::vector<Failure> failures_;
  // The state of the step being planned.
  std::vector<EncodeJob> jobs_;
  int job_rows_ = 0;
  bool blocked_ = false;
  bool paced_ = false;
};

}  // namespace foveal
