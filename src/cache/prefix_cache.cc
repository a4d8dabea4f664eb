#include "cache/prefix_cache.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/error.h"

namespace foveal {
namespace {

int shared_tokens(const PrefixKey& first, const PrefixKey& second) {
  if (first.parent != second.parent) return 0;
  const auto difference = std::ranges::mismatch(first.symbols, second.symbols);
  return static_cast<int>(difference.in1 - first.symbols.begin());
}

}  // namespace

PrefixCache::PrefixCache(CacheLayout layout, int pages, bool enabled)
    : layout_(std::move(layout)),
      enabled_(enabled),
      pool_(pages),
      indexes_(layout_.groups.size()),
      entry_of_page_(pages) {}

PageId PrefixCache::allocate() {
  if (!pool_.has_free()) drop(*entry_of_page_[pool_.longest_idle()]);
  return pool_.allocate();
}

PrefixCache::Hit PrefixCache::find(const TokenChain& chain, int limit) const {
  if (!enabled_) return {};
  bool has_attention = false;
  for (int group = 0; group < groups(); ++group) {
    if (kind_of(group) == CacheKind::kFull) limit = resume_full(group, chain, limit);
    has_attention |= kind_of(group) != CacheKind::kRecurrent;
  }
  limit = resume_together(chain, limit, false);
  Hit hit{.tokens = layout_.state_pages() > 0 ? resume_together(chain, limit, true) : limit,
          .branch = has_attention ? limit : 0};
  for (int group = 0; hit.tokens > 0 && group < groups(); ++group) {
    hit.entries.push_back(entries_for(group, chain, hit.tokens));
  }
  return hit;
}

PrefixCache::EntryRef PrefixCache::add_unpublished(int group, std::span<const PageId> pages) {
  FOVEAL_CHECK(enabled_);
  auto entry = std::make_shared<Entry>(group, std::vector(pages.begin(), pages.end()));
  for (const PageId page : pages) {
    if (entry_of_page_[page]) drop(*entry_of_page_[page]);
    entry_of_page_[page] = entry;
    pool_.keep(page);
  }
  return entry;
}

PrefixCache::EntryRef PrefixCache::publish(const EntryRef& unpublished, PrefixKey key) {
  FOVEAL_CHECK(!unpublished->pages.empty() && !unpublished->place);
  const int group = unpublished->group;
  const bool recurrent = kind_of(group) == CacheKind::kRecurrent;
  Match earlier = recurrent ? longest_prefix(group, key) : longest_overlap(group, key);
  if (earlier.tokens == std::ssize(key.symbols)) {
    drop(*unpublished);
    // Move the existing entry to the back of the LRU list: recomputing it counts as a use.
    for (const PageId page : earlier.entry->pages) {
      pool_.retain(page);
      pool_.release(page);
    }
    return std::move(earlier.entry);
  }
  if (!recurrent && earlier.entry) {
    if (const Match shorter = longest_prefix(group, key); shorter.entry) drop(*shorter.entry);
  }
  unpublished->place = indexes_[group].emplace(std::move(key), unpublished).first;
  return unpublished;
}

void PrefixCache::drop(Entry& entry) {
  // Empty the entry first: erasing it from the index and page map may destroy it.
  const std::vector<PageId> pages = std::exchange(entry.pages, {});
  if (const auto place = std::exchange(entry.place, {})) indexes_[entry.group].erase(*place);
  for (const PageId page : pages) {
    entry_of_page_[page] = nullptr;
    pool_.stop_keeping(page);
  }
}

void PrefixCache::forget(const TokenChain& chain) {
  for (int start = 0; start < chain.size(); start += layout_.block_tokens) {
    const PrefixKey key = chain.key(std::min(start + layout_.block_tokens, chain.size()));
    for (int group = 0; group < groups(); ++group) {
      while (const EntryRef entry = longest_prefix(group, key).entry) drop(*entry);
    }
  }
}

PrefixCache::Match PrefixCache::longest_overlap(int group, const PrefixKey& key) const {
  const Index& index = indexes_[group];
  Match best;
  const auto consider = [&](Index::const_iterator place) {
    const int tokens = shared_tokens(place->first, key);
    if (tokens > best.tokens) best = {place->second, tokens};
  };
  const auto next = index.lower_bound(key);
  if (next != index.end()) consider(next);
  if (next != index.begin()) consider(std::prev(next));
  return best;
}

PrefixCache::Match PrefixCache::longest_prefix(int group, PrefixKey key) const {
  const Index& index = indexes_[group];
  while (!key.symbols.empty()) {
    const auto next = index.upper_bound(key);
    if (next == index.begin()) break;
    const auto& [before, entry] = *std::prev(next);
    const int tokens = shared_tokens(before, key);
    if (tokens == std::ssize(before.symbols)) return {entry, tokens};
    // A longer prefix of the key would have sorted after `before`.
    key.symbols.resize(tokens);
  }
  return {};
}

int PrefixCache::resume_full(int group, const TokenChain& chain, int limit) const {
  for (int start = 0; start < limit; start += layout_.block_tokens) {
    const int end = std::min(start + layout_.block_tokens, limit);
    const int found = start + longest_overlap(group, chain.key(end)).tokens;
    if (found < end) return found;
  }
  return limit;
}

int PrefixCache::resume_window(int group, const TokenChain& chain, int limit) const {
  for (int block = ceil_div(limit, layout_.block_tokens) - 1;
       block >= layout_.first_visible_block(layout_.groups[group], limit); --block) {
    const int start = block * layout_.block_tokens;
    const int end = std::min(start + layout_.block_tokens, limit);
    const int found = start + longest_overlap(group, chain.key(end)).tokens;
    if (found < end) limit = found;
  }
  return limit;
}

int PrefixCache::resume_recurrent(int group, const TokenChain& chain, int limit) const {
  while (limit > 0) {
    const int start = (limit - 1) / layout_.block_tokens * layout_.block_tokens;
    const Match snapshot = longest_prefix(group, chain.key(limit));
    if (snapshot.entry) return start + snapshot.tokens;
    limit = start;
  }
  return 0;
}

// Full attention can resume at any shorter prefix, but sliding windows and snapshots cannot. So
// lowering the limit for one group may rule it out for another: repeat until all groups agree.
int PrefixCache::resume_together(const TokenChain& chain, int limit, bool with_recurrent) const {
  for (int before = -1; limit != before;) {
    before = limit = chain.last_cut(limit);
    for (int group = 0; group < groups(); ++group) {
      if (kind_of(group) == CacheKind::kWindow) {
        limit = resume_window(group, chain, limit);
      } else if (kind_of(group) == CacheKind::kRecurrent && with_recurrent) {
        limit = resume_recurrent(group, chain, limit);
      }
    }
  }
  return limit;
}

std::vector<PrefixCache::EntryRef> PrefixCache::entries_for(int group, const TokenChain& chain,
                                                            int length) const {
  if (kind_of(group) == CacheKind::kRecurrent) return {indexes_[group].at(chain.key(length))};
  const int block_tokens = layout_.block_tokens;
  std::vector<EntryRef> entries;
  for (int start = layout_.first_visible_block(layout_.groups[group], length) * block_tokens;
       start < length; start += block_tokens) {
    const PrefixKey key = chain.key(std::min(start + block_tokens, length));
    entries.push_back(longest_overlap(group, key).entry);
  }
  return entries;
}

}  // namespace foveal
