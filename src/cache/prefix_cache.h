#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "cache/layout.h"
#include "cache/page_pool.h"
#include "cache/token_chain.h"

namespace foveal {

/// The page pool, and an index of the prefixes that its pages hold.
///
/// An entry is one KV page, whole or partly filled, or one snapshot of a recurrent state. Entries
/// are sorted by key, so a block's best match is its neighbour in the index, and hits are exact to
/// the token. Entries that no sequence holds are evicted in LRU order.
class PrefixCache {
 public:
  struct Entry;
  using EntryRef = std::shared_ptr<Entry>;
  using Index = std::map<PrefixKey, EntryRef>;

  struct Entry {
    int group = 0;
    std::vector<PageId> pages;             // Empty once it is evicted or dropped.
    std::optional<Index::iterator> place;  // Unset until it is published.
  };

  /// Where a sequence can resume. It is valid until the cache next changes.
  struct Hit {
    int tokens = 0;
    /// The hit that the attention layers alone would allow, which is where this sequence branches
    /// off from earlier ones; 0 if the model has no attention layers.
    int branch = 0;
    /// For each group, its snapshot or its blocks from the first visible one on. Empty on a miss.
    std::vector<std::vector<EntryRef>> entries;
  };

  /// If not `enabled`, it only allocates pages, and every lookup misses.
  PrefixCache(CacheLayout layout, int pages, bool enabled);

  const CacheLayout& layout() const { return layout_; }
  bool enabled() const { return enabled_; }
  PagePool& pool() { return pool_; }
  const PagePool& pool() const { return pool_; }

  /// Takes one of the pool's available pages, evicting an entry if none is free.
  PageId allocate();

  /// The longest prefix of at most `limit` tokens at which every group can resume.
  Hit find(const TokenChain& chain, int limit) const;

  /// Returns a new entry for these held pages, dropping any that they had. It can be evicted like
  /// any other, but `find` does not see it until it is published.
  EntryRef add_unpublished(int group, std::span<const PageId> pages);

  /// Returns the entry that now serves the prefix `key`: `unpublished`, which must not have been
  /// evicted, or an existing entry for that prefix, in which case `unpublished` is dropped.
  EntryRef publish(const EntryRef& unpublished, PrefixKey key);

  /// Does nothing to an entry that is already gone.
  void drop(Entry& entry);

  /// Drops every entry that holds a prefix of the chain.
  void forget(const TokenChain& chain);

 private:
  struct Match {
    EntryRef entry;
    int tokens = 0;  // From the start of the block.
  };

  Match longest_overlap(int group, const PrefixKey& key) const;
  Match longest_prefix(int group, PrefixKey key) const;

  /// Each returns the greatest length up to `limit` at which a group of its kind can resume.
  int resume_full(int group, const TokenChain& chain, int limit) const;
  int resume_window(int group, const TokenChain& chain, int limit) const;
  int resume_recurrent(int group, const TokenChain& chain, int limit) const;

  int resume_together(const TokenChain& chain, int limit, bool with_recurrent) const;
  std::vector<EntryRef> entries_for(int group, const TokenChain& chain, int length) const;
  CacheKind kind_of(int group) const { return layout_.groups[group].kind; }
  int groups() const { return static_cast<int>(indexes_.size()); }

  CacheLayout layout_;
  bool enabled_;
  PagePool pool_;
  /// One for each group. In an attention group's index, no key is a prefix of another.
  std::vector<Index> indexes_;
  std::vector<EntryRef> entry_of_page_;
};

}  // namespace foveal
