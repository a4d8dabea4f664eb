#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "cache/encoder_cache.h"
#include "cache/prefix_cache.h"

namespace foveal {
namespace {

constexpr int kBlockTokens = 4;

Digest key_of(int name) { return Sha256().add(name).finish(); }

TokenChain counting_chain(int length, std::vector<MediaRun> runs = {}) {
  std::vector<TokenId> tokens(length);
  std::iota(tokens.begin(), tokens.end(), 0);
  return {std::move(tokens), std::move(runs), "", kBlockTokens};
}

TEST(TokenChainTest, ForksOfAPromptGoOnAsSeparateChainsWould) {
  const MediaRun run{.start = 1, .length = 2, .key = key_of(1)};
  for (int prompt = 3; prompt <= 2 * kBlockTokens + 1; ++prompt) {
    TokenChain first = counting_chain(prompt, {run});
    for (int i = 0; i < 9; ++i) first.push_back(100);
    const Digest before = first.digest(first.size());

    TokenChain second = first.fork();
    ASSERT_EQ(second.size(), prompt);
    for (int i = 0; i < 9; ++i) second.push_back(prompt + i);
    const TokenChain whole = counting_chain(prompt + 9, {run});
    for (int length = whole.size(); length > 0; --length) {
      EXPECT_EQ(second.digest(length), whole.digest(length));
      EXPECT_EQ(first.digest(length) == whole.digest(length), length <= prompt);
    }
    EXPECT_EQ(first.digest(first.size()), before);
  }
}

TEST(TokenChainTest, DigestsTellPicturesAndTheirRowsApartFromThereOn) {
  const MediaRun run{.start = 5, .length = 2, .key = key_of(1)};
  MediaRun other_picture = run;
  other_picture.key.back() ^= 1;
  MediaRun other_rows = run;
  other_rows.first_row = 2;
  const TokenChain chain = counting_chain(14, {run});
  for (const TokenChain& other : {counting_chain(14), counting_chain(14, {other_picture}),
                                  counting_chain(14, {other_rows})}) {
    for (int length = 1; length <= 14; ++length) {
      EXPECT_EQ(chain.digest(length) == other.digest(length), length <= 5) << length;
    }
  }
}

class PrefixCacheTest : public testing::Test {
 protected:
  enum Group { kFull, kWindow, kRecurrent };

  PrefixCache::EntryRef store(Group group, int length) {
    std::vector<PageId> pages(group == kRecurrent ? 2 : 1);
    for (PageId& page : pages) page = cache_.allocate();
    PrefixCache::EntryRef entry =
        cache_.publish(cache_.add_unpublished(group, pages), chain_.key(length));
    for (const PageId page : pages) cache_.pool().release(page);
    return entry;
  }

  const TokenChain chain_ = counting_chain(24);
  PrefixCache cache_{{.block_tokens = kBlockTokens,
                      .groups = {{.kind = CacheKind::kFull},
                                 {.kind = CacheKind::kWindow, .window_tokens = 5},
                                 {.kind = CacheKind::kRecurrent, .state_pages = 2}}},
                     1 + 20,
                     true};
};

TEST_F(PrefixCacheTest, AHitIsTheLongestPrefixThatEveryKindOfLayerAccepts) {
  for (const int length : {4, 8, 12, 16, 20, 22}) store(kFull, length);
  for (const int length : {4, 8, 16, 20, 21}) store(kWindow, length);
  for (const int length : {7, 10, 15, 23}) store(kRecurrent, length);
  // At 10 and 15 the window misses its third block, and 23 is past the attention layers.
  EXPECT_EQ(cache_.find(chain_, 23).tokens, 7);
  EXPECT_EQ(cache_.find(chain_, 23).branch, 21);
  store(kWindow, 11);
  EXPECT_EQ(cache_.find(chain_, 23).tokens, 10);
}

TEST_F(PrefixCacheTest, ALongerBlockReplacesItsStartButSnapshotsStaySideBySide) {
  for (const Group group : {kFull, kRecurrent}) {
    const auto shorter = store(group, 2);
    const auto longer = store(group, 3);
    EXPECT_EQ(store(group, 2), group == kFull ? longer : shorter);
    EXPECT_EQ(shorter->pages.empty(), group == kFull);
  }
}

TEST_F(PrefixCacheTest, EvictionWaitsForTheFreePagesAndTakesASnapshotWhole) {
  const auto snapshot = store(kRecurrent, 4);
  const auto block = store(kFull, 4);
  for (int count = 0; count < 17; ++count) cache_.allocate();
  EXPECT_FALSE(snapshot->pages.empty());
  cache_.allocate();
  EXPECT_TRUE(snapshot->pages.empty());
  cache_.allocate();
  EXPECT_FALSE(block->pages.empty());
}

TEST(EncoderCacheTest, AnItemIsPrivateUntilItsOwnerPublishesIt) {
  EncoderCache cache(10);
  EncoderCache::Entry* entry = cache.add(key_of(1), 4, 7);
  EXPECT_EQ(cache.pin(key_of(1), 8), nullptr);
  EXPECT_EQ(cache.pin(key_of(1), 7), entry);
  cache.publish(key_of(1), 7);
  EXPECT_EQ(cache.pin(key_of(1), 8), entry);
}

TEST(EncoderCacheTest, EvictsTheLongestIdleAndFillsScatteredRows) {
  EncoderCache cache(9);
  for (const int name : {1, 2, 3}) {
    cache.unpin(*cache.add(key_of(name), 3, 0));
    cache.publish(key_of(name), 0);
  }
  cache.unpin(*cache.pin(key_of(2), 0));
  std::vector<int32_t> rows = cache.add(key_of(4), 6, 0)->rows;
  std::ranges::sort(rows);
  EXPECT_EQ(rows, (std::vector{0, 1, 2, 6, 7, 8}));
  EXPECT_TRUE(cache.offers(key_of(2)));
}

TEST(EncoderCacheTest, PinnedRowsOutlastBothPressureAndADrop) {
  EncoderCache cache(10);
  EncoderCache::Entry* entry = cache.add(key_of(1), 6, 0);
  cache.drop(key_of(1), 0);
  EXPECT_EQ(cache.pin(key_of(1), 0), nullptr);
  EXPECT_EQ(cache.add(key_of(2), 5, 0), nullptr);
  cache.unpin(*entry);
  EXPECT_NE(cache.add(key_of(2), 10, 0), nullptr);
}

}  // namespace
}  // namespace foveal
