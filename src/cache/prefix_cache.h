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
/// An entry is one attention page, whole or partly filled, or one snapshot of a recurrent state.
/// Entries are sorted by key, so the one that shares most tokens with a block is its neighbour and
/// hits are exact to the token. Those that no sequence holds are evicted in the order of release.
class PrefixCache {
 public:
  struct Entry;
  using EntryRef = std::shared_ptr<Entry>;
  using Index = std::map<PrefixKey, EntryRef>;

  struct Entry {
    int group = 0;
    std::vector<PageId> pages;             // Empty once it is evicted or dropped.
    std::optional<Index::iterator> place;  // Unset in a draft.
  };

  /// Where a sequence can resume. It is valid until the cache next changes.
  struct Hit {
    int tokens = 0;
    /// Where the attention layers alone could resume, which is where the sequence parts from those
    /// seen before; 0 if there are no such layers.
    int branch = 0;
    /// For each group, its snapshot or its blocks from the first visible one on. Empty on a miss.
    std::vector<std::vector<EntryRef>> entries;
  };

  /// If not `enabled`, nothing is kept and so nothing hits.
  PrefixCache(CacheLayout layout, int pages, bool enabled);

  const CacheLayout& layout() const { return layout_; }
  bool enabled() const { return enabled_; }
  PagePool& pool() { return pool_; }
  const PagePool& pool() const { return pool_; }

  /// Takes one of the pool's available pages, evicting an entry if none is free.
  PageId allocate();

  /// The longest prefix of at most `limit` tokens at which every group can resume.
  Hit find(const TokenChain& chain, int limit) const;

  /// Keeps the contents of held pages, replacing any entry they had. A draft can be evicted like
  /// any entry, but nobody finds it until it is published.
  EntryRef add_unpublished(int group, std::span<const PageId> pages);

  /// Offers a draft that was not evicted as the prefix `key`. Returns the entry that now serves
  /// that prefix: the draft, or an earlier one in whose favour the draft was dropped.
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

  /// Each is the greatest length up to `limit` at which one kind of group can resume.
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
  /// One for each group. On an attention shelf no key is a prefix of another.
  std::vector<Index> indexes_;
  std::vector<EntryRef> entry_of_page_;
};

}  // namespace foveal
