#include "cache/layout.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "base/random.h"
#include "cache/sequence_pages.h"

namespace foveal {
namespace {

constexpr size_t kKiB = 1024;

CacheNeed full(size_t token_bytes) { return {.token_bytes = token_bytes}; }

CacheNeed window(int tokens, size_t token_bytes) {
  return {.kind = CacheKind::kWindow, .window_tokens = tokens, .token_bytes = token_bytes};
}

CacheNeed state(int pieces, size_t piece_bytes) {
  return {.kind = CacheKind::kRecurrent, .pieces = pieces, .piece_bytes = piece_bytes};
}

/// Every sixth layer is global.
std::vector<CacheNeed> gemma3(int layers, size_t token_bytes) {
  std::vector<CacheNeed> needs;
  for (int layer = 1; layer <= layers; ++layer) {
    needs.push_back(layer % 6 == 0 ? full(token_bytes) : window(1024, token_bytes));
  }
  return needs;
}

/// Plans, and checks that each need lies in a group of its kind, aligned and clear of all others.
CacheLayout checked_plan(const std::vector<CacheNeed>& needs, int block_tokens) {
  CacheLayout layout = plan_cache(needs, block_tokens);
  EXPECT_EQ(layout.page_bytes % 256, 0U);
  std::map<std::pair<int, int>, std::multimap<size_t, size_t>> ranges_by_page;
  for (size_t index = 0; index < needs.size(); ++index) {
    const CacheNeed& need = needs[index];
    const CacheSlot& slot = layout.slots.at(index);
    const CacheGroup& group = layout.groups.at(slot.group);
    EXPECT_TRUE(group.kind == need.kind && group.window_tokens == need.window_tokens);
    EXPECT_EQ(std::ssize(slot.places), std::max(1, need.pieces));
    const size_t bytes = need.piece_bytes + need.token_bytes * block_tokens;
    for (const CacheSlot::Place& place : slot.places) {
      EXPECT_LT(place.page, std::max(1, group.state_pages));
      ranges_by_page[{slot.group, place.page}].emplace(place.offset, place.offset + bytes);
    }
  }
  for (const auto& [page, ranges] : ranges_by_page) {
    size_t taken = 0;
    for (const auto& [start, end] : ranges) {
      EXPECT_TRUE(start % 256 == 0 && start >= taken && end <= layout.page_bytes);
      taken = end;
    }
  }
  return layout;
}

/// The most pages that a sequence really holds, computed in steps of `step_tokens` after a first
/// step of `first_tokens`.
int peak_pages(const CacheLayout& layout, int tokens, int first_tokens, int step_tokens) {
  PrefixCache cache(layout, 1 + layout.pages_to_finish(tokens, tokens), false);
  const TokenChain chain(std::vector<TokenId>(tokens), {}, "", layout.block_tokens);
  std::vector<PageCopy> copies;
  SequencePages pages(cache, chain, {}, copies);
  int peak = 0;
  for (int end = first_tokens; pages.length() < tokens; end += step_tokens) {
    pages.grow(std::min(end, tokens));
    peak = std::max(peak, cache.pool().held());
    pages.close_step();
  }
  pages.release();
  return peak;
}

/// The parameter is the block size: the CPU's, and CUDA's.
class LayoutTest : public testing::TestWithParam<int> {};

INSTANTIATE_TEST_SUITE_P(BlockTokens, LayoutTest, testing::Values(16, 64));

TEST_P(LayoutTest, FullAttentionAloneMakesOneGroupWithoutWaste) {
  const CacheLayout layout = checked_plan(std::vector(36, full(4 * kKiB)), GetParam());
  EXPECT_EQ(layout.groups.size(), 1U);
  EXPECT_EQ(layout.page_bytes, 36 * 4 * kKiB * GetParam());
  EXPECT_EQ(layout.pages_to_finish(10 * GetParam() + 1, 512), 11);
}

TEST_P(LayoutTest, Gemma3HoldsUnderAQuarterOfFullAttentionAt32kTokens) {
  constexpr int kTokens = 32768;
  for (const int layers : {34, 48, 62}) {
    const CacheLayout layout = checked_plan(gemma3(layers, 4 * kKiB), GetParam());
    EXPECT_LT(layout.pages_to_finish(kTokens, 2048) * layout.page_bytes,
              kTokens * 4 * kKiB * layers / 4);
    EXPECT_LE(layout.groups.size(), 13U);
  }
}

TEST_P(LayoutTest, Qwen35KeepsSmallBlocksAndSpreadsItsStateOverPages) {
  std::vector<CacheNeed> needs(12, full(2 * kKiB));
  for (int layer = 0; layer < 36; ++layer) {
    needs.push_back(state(64, 64 * kKiB));
    needs.push_back(state(1, 72 * kKiB));
  }
  const CacheLayout layout = checked_plan(needs, GetParam());
  EXPECT_EQ(layout.groups.size(), 2U);
  EXPECT_EQ(layout.page_bytes, 12 * 2 * kKiB * GetParam());
  EXPECT_LT(layout.state_pages() * layout.page_bytes, 36 * (64 * 64 + 72) * kKiB * 1.01);
}

TEST_P(LayoutTest, RecurrentLayersAloneTakeOnePageAtAnyLength) {
  const CacheLayout layout = checked_plan(std::vector(24, state(16, 64 * kKiB)), GetParam());
  EXPECT_EQ(layout.page_bytes, 24 * 16 * 64 * kKiB);
  EXPECT_EQ(layout.pages_to_finish(1'000'000, 512), 1);
}

TEST_P(LayoutTest, NeedsOfAwkwardSizesNeverOverlap) {
  for (int seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    uint64_t draws = 0;
    const auto up_to = [&](int most) {
      return 1 + static_cast<int>(random_bits(seed, draws++) % most);
    };
    std::vector<CacheNeed> needs(up_to(12));
    for (CacheNeed& need : needs) {
      const CacheNeed kinds[] = {full(up_to(300)), window(up_to(2), up_to(300)),
                                 state(up_to(9), up_to(30'000))};
      need = kinds[up_to(3) - 1];
    }
    checked_plan(needs, GetParam());
  }
}

TEST(PagesToFinishTest, IsWhatTheWorstAlignmentOfStepsReallyHolds) {
  for (const int window_tokens : {1, 2, 4, 5, 11}) {
    const CacheLayout layout = checked_plan({window(window_tokens, 64), state(2, 256)}, 4);
    for (const int step_tokens : {4, 5, 6, 9}) {
      int worst = 0;
      for (int first_tokens = 1; first_tokens <= step_tokens; ++first_tokens) {
        worst = std::max(worst, peak_pages(layout, 60, first_tokens, step_tokens));
      }
      EXPECT_EQ(layout.pages_to_finish(60, step_tokens), worst)
          << "window " << window_tokens << ", step " << step_tokens;
    }
  }
}

}  // namespace
}  // namespace foveal
