#pragma once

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
class MediaFeeder {
 public:
  struct Chunk {
    int end = 0;
    std::vector<SequenceStep::MediaRow> rows;
    std::vector<EncoderCache::Entry*> new_pins;  // The caller moves these to `Run::pins`.
  };

  /// A step encodes at most `step_rows` rows, or else a single item.
  MediaFeeder(int cache_rows, int step_rows) : cache_(cache_rows), step_rows_(step_rows) {}

  const EncoderCache& cache() const { return cache_; }

  /// Returns the chunk from `start` to `end`, cut short at an item that must wait for a later step.
  /// After such a cut the step pins nothing more, so that later sequences cannot starve this one.
  Chunk feed(const Sequence& sequence, int start, int end);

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
  EncoderCache::Entry* pin(const std::shared_ptr<const MediaItem>& item, EncoderCache::Owner owner);

  EncoderCache cache_;
  int step_rows_;
  // The state of the step being planned.
  std::vector<EncodeJob> jobs_;
  int job_rows_ = 0;
  bool blocked_ = false;
};

}  // namespace foveal
