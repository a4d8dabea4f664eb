#pragma once

#include <vector>

#include "cache/encoder_cache.h"
#include "scheduler/sequence.h"
#include "scheduler/step.h"

namespace foveal {

/// Supplies chunks with their encoder rows, encoding the items that are not cached.
///
/// Between steps a sequence pins only the item that it is partway through. It can always finish
/// that item without more room, so sequences never wait for each other in a circle, and a prompt's
/// items need not fit in the cache together.
class MediaFeeder {
 public:
  struct Chunk {
    int end = 0;
    std::vector<SequenceStep::MediaRow> rows;
    std::vector<EncoderCache::Entry*> new_pins;  // For the sequence's run to take over.
  };

  /// A step encodes at most `step_rows` rows, or else a single item.
  MediaFeeder(int cache_rows, int step_rows) : cache_(cache_rows), step_rows_(step_rows) {}

  const EncoderCache& cache() const { return cache_; }

  /// Feeds the tokens from `start` up to `end`, or up to the first item that must wait for a later
  /// step. Once one must, no other is pinned in this step, so the rows go to the first in line.
  Chunk feed(const Sequence& sequence, int start, int end);

  /// Ends the step, and returns what it must encode.
  std::vector<EncodeJob> close_step();
  /// Unpins the items that a sequence of the closed step has passed.
  void advance(Sequence& sequence);

  /// Offers what the sequence encoded to others.
  void publish(const Sequence& sequence);
  /// Ends a run. What it encoded stays only if it was vouched for.
  void release(Sequence& sequence);
  /// Drops the sequence's items, whoever encoded them.
  void forget(const Sequence& sequence);

 private:
  EncoderCache::Entry* pin(const std::shared_ptr<const MediaItem>& item, EncoderCache::Owner owner);

  EncoderCache cache_;
  int step_rows_;
  // Of the step being planned.
  std::vector<EncodeJob> jobs_;
  int job_rows_ = 0;
  bool blocked_ = false;
};

}  // namespace foveal
