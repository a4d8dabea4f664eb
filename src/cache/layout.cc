#include "cache/layout.h"

#include <algorithm>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/types.h"

namespace foveal {
namespace {

constexpr size_t kAlignment = 256;

// Every group adds a page table to each sequence in each step, so wasting up to this fraction of
// the pages is a fair price for fewer groups.
constexpr double kTolerableWaste = 1.0 / 16;

/// One layer's CacheNeed, as `count` equal parts of which none may straddle two pages.
struct Parts {
  size_t need = 0;
  int count = 0;
  size_t bytes = 0;
};

/// Layers of one kind and window size. They can share pages, as their contents live equally long.
struct Family {
  CacheGroup group;
  std::vector<Parts> members;  // Largest parts first.
};

struct Candidate {
  CacheLayout layout;
  double waste = 0;  // The unused fraction of the pages of the worst-packed family.

  auto rank() const {
    return std::tuple(std::max(waste, kTolerableWaste), layout.groups.size(), waste);
  }
};

std::vector<Family> sort_into_families(std::span<const CacheNeed> needs, int block_tokens) {
  std::vector<Family> families;
  for (size_t index = 0; index < needs.size(); ++index) {
    const CacheNeed& need = needs[index];
    const bool recurrent = need.kind == CacheKind::kRecurrent;
    const int window = need.kind == CacheKind::kWindow ? need.window_tokens : 0;
    const int count = recurrent ? need.pieces : 1;
    const size_t bytes = recurrent ? need.piece_bytes : need.token_bytes * block_tokens;
    FOVEAL_CHECK(count > 0 && bytes > 0 && (need.kind != CacheKind::kWindow || window > 0));

    auto family = std::ranges::find_if(families, [&](const Family& other) {
      return other.group.kind == need.kind && other.group.window_tokens == window;
    });
    if (family == families.end()) {
      family = families.insert(family, {.group = {.kind = need.kind, .window_tokens = window}});
    }
    family->members.push_back({index, count, round_up(bytes, kAlignment)});
  }
  for (Family& family : families) {
    std::ranges::stable_sort(family.members, std::greater(), &Parts::bytes);
  }
  return families;
}

/// Returns the page sizes that some attention layers fill exactly; without any, the state's size.
std::set<size_t> page_sizes_to_try(const std::vector<Family>& families) {
  size_t largest_part = 0;
  for (const Family& family : families) {
    largest_part = std::max(largest_part, family.members.front().bytes);
  }
  std::set<size_t> sizes;
  size_t state_bytes = 0;
  for (const Family& family : families) {
    size_t bytes = 0;
    for (const Parts& parts : family.members) {
      bytes += parts.count * parts.bytes;
      if (family.group.kind == CacheKind::kRecurrent) {
        state_bytes = bytes;
      } else {
        sizes.insert(std::max(bytes, largest_part));
      }
    }
  }
  if (sizes.empty()) sizes.insert(state_bytes);
  return sizes;
}

/// Packs the family into the layout by first fit. Returns the unused fraction of its pages.
double pack(const Family& family, CacheLayout& layout) {
  const bool recurrent = family.group.kind == CacheKind::kRecurrent;
  const int first_group = static_cast<int>(layout.groups.size());
  std::vector<size_t> filled;
  size_t used = 0;
  for (const Parts& parts : family.members) {
    CacheSlot& slot = layout.slots[parts.need];
    int page = 0;
    for (int part = 0; part < parts.count; ++part) {
      while (page < std::ssize(filled) && filled[page] + parts.bytes > layout.page_bytes) ++page;
      if (page == std::ssize(filled)) filled.push_back(0);
      slot.places.push_back({recurrent ? page : 0, filled[page]});
      filled[page] += parts.bytes;
      used += parts.bytes;
    }
    slot.group = first_group + (recurrent ? 0 : page);
  }
  layout.groups.insert(layout.groups.end(), recurrent ? 1 : filled.size(), family.group);
  if (recurrent) layout.groups.back().state_pages = static_cast<int>(filled.size());
  return 1 - static_cast<double>(used) / static_cast<double>(filled.size() * layout.page_bytes);
}

}  // namespace

int CacheLayout::pages_to_finish(int tokens, int step_tokens) const {
  int pages = 0;
  for (const CacheGroup& group : groups) pages += most_pages(group, tokens, step_tokens);
  return pages;
}

int CacheLayout::most_pages(const CacheGroup& group, int tokens, int step_tokens) const {
  if (group.kind == CacheKind::kRecurrent) return group.state_pages;
  const int blocks = ceil_div(tokens, block_tokens);
  if (group.kind == CacheKind::kFull) return blocks;
  // Worst case: the oldest token in the window is the last of its block, and holds a whole page.
  const int later_tokens =
      std::min(group.window_tokens, tokens) + std::min(step_tokens, tokens) - 2;
  return std::min(blocks, 1 + ceil_div(later_tokens, block_tokens));
}

int CacheLayout::first_visible_block(const CacheGroup& group, int index) const {
  if (group.kind != CacheKind::kWindow) return 0;
  return std::max(0, index - group.window_tokens + 1) / block_tokens;
}

int CacheLayout::state_pages() const {
  int pages = 0;
  for (const CacheGroup& group : groups) pages += group.state_pages;
  return pages;
}

CacheLayout plan_cache(std::span<const CacheNeed> needs, int block_tokens) {
  FOVEAL_CHECK(!needs.empty() && block_tokens > 0);
  const std::vector<Family> families = sort_into_families(needs, block_tokens);
  std::optional<Candidate> best;
  for (const size_t page_bytes : page_sizes_to_try(families)) {
    Candidate candidate{.layout = {.block_tokens = block_tokens, .page_bytes = page_bytes}};
    candidate.layout.slots.resize(needs.size());
    for (const Family& family : families) {
      candidate.waste = std::max(candidate.waste, pack(family, candidate.layout));
    }
    if (!best || candidate.rank() < best->rank()) best = std::move(candidate);
  }
  return std::move(best->layout);
}

}  // namespace foveal
