#pragma once

#include <vector>

#include "cache/prefix_cache.h"
#include "cache/token_chain.h"

namespace foveal {

/// The page tables of one running sequence.
///
/// Steps run in order on one device queue, so a page can be released as soon as the last step that
/// uses it has been planned: its next owner writes it only in a later step.
///
/// A non-finite value in a page shows only in the logits, perhaps many prefill chunks later. So
/// other sequences can hit a page only after `publish` has covered it.
class SequencePages {
 public:
  /// How many of the pool's available pages a sequence takes by resuming at `hit`.
  static int pages_to_resume(const PrefixCache& cache, const PrefixCache::Hit& hit);

  /// An upper bound on the further pages needed to grow from `length` to `end` tokens, in steps of
  /// at most `step_tokens`. It is exact for a single step.
  static int pages_to_grow(const CacheLayout& layout, int length, int end, int step_tokens);

  /// Resumes at `hit`, and appends to `copies` what must be copied before the first step. `cache`
  /// and `chain` must outlive it. Call `release` or `discard` before destroying it.
  SequencePages(PrefixCache& cache, const TokenChain& chain, const PrefixCache::Hit& hit,
                std::vector<PageCopy>& copies);
  SequencePages(const SequencePages&) = delete;
  SequencePages& operator=(const SequencePages&) = delete;

  /// The tokens that the pages hold once every planned step has run.
  int length() const { return length_; }
  /// One for each group.
  const std::vector<std::vector<PageId>>& tables() const { return tables_; }

  /// Allocates the pages for a step that computes up to `end`.
  void grow(int end);
  /// Allocates the pages for `count` drafts after that step's tokens, which `length` does not
  /// count. No other step may be planned until `keep_drafts` has said how many of them are part of
  /// it.
  void reserve_drafts(int count);
  void keep_drafts(int count);
  /// Appends the copies that snapshot the state after that step. Enough pages must be available.
  void snapshot(std::vector<PageCopy>& copies);
  /// Releases the pages that only that step needed. Call it once the whole step is planned.
  void close_step();

  /// Puts the first `length` tokens in the prefix cache. Call it once they gave finite logits.
  void publish(int length);

  /// Releases every page; what was published stays cached.
  void release();
  /// After non-finite logits: releases every page, and evicts all that the sequence read or wrote.
  void discard();

 private:
  /// A snapshot, or a block that slid out of its window, which `publish` has not reached yet.
  struct Unpublished {
    int end = 0;
    PrefixCache::EntryRef entry;
  };

  PageId copy_of(PageId page, std::vector<PageCopy>& copies);
  void cover(int tokens);
  void slide_window(int group);
  void publish_block(int end);
  void publish_partial_block();
  void release_tables();
  const CacheGroup& group_at(int group) const { return cache_.layout().groups[group]; }
  bool is_recurrent(int group) const { return group_at(group).kind == CacheKind::kRecurrent; }
  int groups() const { return static_cast<int>(tables_.size()); }

  PrefixCache& cache_;
  const TokenChain& chain_;
  int block_tokens_;
  int length_;
  int drafts_ = 0;
  int published_ = 0;
  int published_blocks_;
  std::vector<std::vector<PageId>> tables_;
  std::vector<PageId> step_pages_;  // Held for the copies of the step being planned.
  std::vector<PrefixCache::EntryRef> copied_;
  std::vector<Unpublished> unpublished_;
};

}  // namespace foveal
