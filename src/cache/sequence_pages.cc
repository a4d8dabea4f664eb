#include "cache/sequence_pages.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace foveal {

int SequencePages::pages_to_resume(const PrefixCache& cache, const PrefixCache::Hit& hit) {
  const CacheLayout& layout = cache.layout();
  const int partial_blocks = hit.tokens % layout.block_tokens == 0 ? 0 : 1;
  int pages = 0;
  for (size_t index = 0; index < hit.entries.size(); ++index) {
    const CacheGroup& group = layout.groups[index];
    pages += group.kind == CacheKind::kRecurrent ? group.state_pages : partial_blocks;
    for (const PrefixCache::EntryRef& entry : hit.entries[index]) {
      for (const PageId page : entry->pages) pages += cache.pool().is_held(page) ? 0 : 1;
    }
  }
  return pages;
}

int SequencePages::pages_to_grow(const CacheLayout& layout, int length, int end, int step_tokens) {
  const int blocks = ceil_div(end, layout.block_tokens) - ceil_div(length, layout.block_tokens);
  if (blocks == 0) return 0;
  int pages = 0;
  for (const CacheGroup& group : layout.groups) {
    const int most = layout.most_pages(group, end, step_tokens);
    if (group.kind != CacheKind::kRecurrent) {
      pages += std::min(blocks, most);
    } else if (length == 0) {
      pages += most;
    }
  }
  return pages;
}

SequencePages::SequencePages(PrefixCache& cache, const TokenChain& chain,
                             const PrefixCache::Hit& hit, std::vector<PageCopy>& copies)
    : cache_(cache),
      chain_(chain),
      block_tokens_(cache.layout().block_tokens),
      length_(hit.tokens),
      published_blocks_(hit.tokens / block_tokens_),
      tables_(cache.layout().groups.size()) {
  if (length_ == 0) return;
  // Retain all pages of the hit first, since the allocations below could evict them.
  for (int group = 0; group < groups(); ++group) {
    tables_[group].assign(cache.layout().first_visible_block(group_at(group), length_),
                          kScratchPage);
    for (const PrefixCache::EntryRef& entry : hit.entries[group]) {
      for (const PageId page : entry->pages) {
        cache.pool().retain(page);
        tables_[group].push_back(page);
      }
    }
  }
  for (int group = 0; group < groups(); ++group) {
    std::vector<PageId>& table = tables_[group];
    // Copy on write: the sequence will change all of a recurrent state, and a partly filled block.
    size_t written = is_recurrent(group) ? 0 : published_blocks_;
    if (written < table.size()) copied_.push_back(hit.entries[group].back());
    for (; written < table.size(); ++written) {
      step_pages_.push_back(table[written]);
      table[written] = copy_of(table[written], copies);
    }
  }
}

void SequencePages::grow(int end) {
  FOVEAL_CHECK(drafts_ == 0);
  cover(end);
  length_ = end;
}

void SequencePages::reserve_drafts(int count) {
  cover(length_ + count);
  drafts_ = count;
}

void SequencePages::keep_drafts(int count) {
  FOVEAL_CHECK(count <= drafts_);
  if (std::exchange(drafts_, 0) == 0) return;
  length_ += count;
  cover(length_);
  for (int group = 0; group < groups(); ++group) slide_window(group);
}

/// Gives each table exactly the pages for so many tokens.
void SequencePages::cover(int tokens) {
  for (int group = 0; group < groups(); ++group) {
    std::vector<PageId>& table = tables_[group];
    const int pages =
        is_recurrent(group) ? group_at(group).state_pages : ceil_div(tokens, block_tokens_);
    while (std::ssize(table) < pages) table.push_back(cache_.allocate());
    for (; std::ssize(table) > pages; table.pop_back()) cache_.pool().release(table.back());
  }
}

void SequencePages::snapshot(std::vector<PageCopy>& copies) {
  for (int group = 0; group < groups(); ++group) {
    if (!is_recurrent(group)) continue;
    std::vector<PageId> pages;
    for (const PageId page : tables_[group]) pages.push_back(copy_of(page, copies));
    unpublished_.push_back({length_, cache_.add_unpublished(group, pages)});
    step_pages_.insert(step_pages_.end(), pages.begin(), pages.end());
  }
}

void SequencePages::close_step() {
  for (const PageId page : step_pages_) cache_.pool().release(page);
  step_pages_.clear();
  for (int group = 0; group < groups(); ++group) slide_window(group);
}

void SequencePages::publish(int length) {
  FOVEAL_CHECK(length > published_ && length <= length_);
  const bool first = std::exchange(published_, length) == 0;
  if (!cache_.enabled()) return;
  std::erase_if(unpublished_, [&](const Unpublished& unpublished) {
    if (unpublished.end > length) return false;
    if (!unpublished.entry->pages.empty())
      cache_.publish(unpublished.entry, chain_.key(unpublished.end));
    return true;
  });
  while (published_blocks_ < length / block_tokens_) {
    publish_block(++published_blocks_ * block_tokens_);
  }
  // Publish the prompt's partial last block at once, for requests with the same prompt. That is
  // safe: the sequence writes only past the published tokens, and readers copy the page.
  if (first) publish_partial_block();
}

void SequencePages::release() {
  if (cache_.enabled() && published_ > 0) {
    publish_partial_block();
    // The live state becomes a snapshot, unless a step in flight is taking it past `published_`.
    for (int group = 0; group < groups() && published_ == length_; ++group) {
      if (!is_recurrent(group)) continue;
      cache_.publish(cache_.add_unpublished(group, tables_[group]), chain_.key(length_));
    }
  }
  release_tables();
}

void SequencePages::discard() {
  release_tables();
  for (const PrefixCache::EntryRef& entry : copied_) cache_.drop(*entry);
  cache_.forget(chain_);
}

PageId SequencePages::copy_of(PageId page, std::vector<PageCopy>& copies) {
  return copies.emplace_back(page, cache_.allocate()).to;
}

void SequencePages::slide_window(int group) {
  std::vector<PageId>& table = tables_[group];
  for (int block = cache_.layout().first_visible_block(group_at(group), length_) - 1;
       block >= 0 && table[block] != kScratchPage; --block) {
    if (cache_.enabled() && block >= published_blocks_) {
      unpublished_.push_back(
          {(block + 1) * block_tokens_, cache_.add_unpublished(group, {&table[block], 1})});
    }
    cache_.pool().release(std::exchange(table[block], kScratchPage));
  }
}

void SequencePages::publish_block(int end) {
  for (int group = 0; group < groups(); ++group) {
    if (is_recurrent(group)) continue;
    PageId& page = tables_[group][(end - 1) / block_tokens_];
    if (page == kScratchPage) continue;
    const PageId cached =
        cache_.publish(cache_.add_unpublished(group, {&page, 1}), chain_.key(end))->pages[0];
    // If the block was already cached, hold that page instead of our duplicate. Left idle, it would
    // be evicted before the blocks that follow it, making them useless.
    if (cached != page && end % block_tokens_ == 0) {
      cache_.pool().retain(cached);
      cache_.pool().release(std::exchange(page, cached));
    }
  }
}

void SequencePages::publish_partial_block() {
  if (published_ % block_tokens_ != 0) publish_block(published_);
}

// Release the last blocks first, so they are evicted first: a block is useless without its prefix.
void SequencePages::release_tables() {
  keep_drafts(0);
  for (const Unpublished& unpublished : unpublished_) cache_.drop(*unpublished.entry);
  unpublished_.clear();
  for (int group = 0; group < groups(); ++group) {
    if (!is_recurrent(group)) continue;
    for (const PageId page : std::exchange(tables_[group], {})) cache_.pool().release(page);
  }
  for (int block = ceil_div(length_, block_tokens_); block > 0; --block) {
    for (std::vector<PageId>& table : tables_) {
      if (table.empty()) continue;
      if (table.back() != kScratchPage) cache_.pool().release(table.back());
      table.pop_back();
    }
  }
}

}  // namespace foveal
