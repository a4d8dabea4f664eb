#pragma once

#include <vector>

#include "cache/prefix_cache.h"
#include "cache/token_chain.h"

namespace foveal {

/// The pages of one sequence while it runs.
///
/// Steps run in order on one queue, so a page may be given up as soon as the last step that uses it
/// has been planned: whoever takes it writes it in a later step.
///
/// A NaN shows only in logits, which may come many chunks after the page it spoiled. So nothing is
/// offered to other sequences until `publish` covers it.
class SequencePages {
 public:
  /// The available pages that a sequence takes by resuming at `hit`.
  static int pages_to_resume(const PrefixCache& cache, const PrefixCache::Hit& hit);

  /// At most how many more a sequence of `length` tokens holds on its way to `end`, in steps of at
  /// most `step_tokens`. It is exact for a single step.
  static int pages_to_grow(const CacheLayout& layout, int length, int end, int step_tokens);

  /// Resumes at `hit`, adding the copies that must precede the first step. `cache` and `chain` must
  /// outlive it, and `release` or `discard` must end it.
  SequencePages(PrefixCache& cache, const TokenChain& chain, const PrefixCache::Hit& hit,
                std::vector<PageCopy>& copies);
  SequencePages(const SequencePages&) = delete;
  SequencePages& operator=(const SequencePages&) = delete;

  /// The tokens that the pages hold once every planned step has run.
  int length() const { return length_; }
  /// One for each group.
  const std::vector<std::vector<PageId>>& tables() const { return tables_; }

  /// Takes the pages for a step that computes up to `end`.
  void grow(int end);
  /// Adds the copies that keep the recurrent state after that step. The pages must be available.
  void snapshot(std::vector<PageCopy>& copies);
  /// Gives up what only that step needed. Call it once the whole step is planned.
  void close_step();

  /// Offers the first `length` tokens to other sequences, now that they gave finite logits.
  void publish(int length);

  /// Gives up every page; what was vouched for stays cached.
  void release();
  /// Gives up every page, and drops from the cache all that the sequence read or wrote.
  void discard();

 private:
  /// Contents that left the tables before they were vouched for.
  struct Unpublished {
    int end = 0;
    PrefixCache::EntryRef entry;
  };

  PageId copy_of(PageId page, std::vector<PageCopy>& copies);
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
  int published_ = 0;
  int published_blocks_;
  std::vector<std::vector<PageId>> tables_;
  std::vector<PageId> step_pages_;  // Held for the copies of the step being planned.
  std::vector<PrefixCache::EntryRef> copied_;
  std::vector<Unpublished> unpublished_;
};

}  // namespace foveal
