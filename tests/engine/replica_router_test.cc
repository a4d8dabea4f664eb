#include "engine/replica_router.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <memory>
#include <numeric>
#include <vector>

namespace foveal {
namespace {

using testing::ElementsAre;

constexpr int kBlock = ReplicaRouter::kBlockTokens;

Prompt counting_from(TokenId first, int tokens) {
  Prompt prompt{.tokens = std::vector<TokenId>(tokens)};
  std::iota(prompt.tokens.begin(), prompt.tokens.end(), first);
  return prompt;
}

class Routing : public testing::Test {
 protected:
  void start(const std::vector<int64_t>& cache_tokens) { router_ = ReplicaRouter(cache_tokens); }

  /// The request stays in the queue.
  ReplicaRouter::Route queue(const Prompt& prompt, int n = 1, std::optional<int> pinned = {}) {
    return router_.route(ReplicaRouter::Key(prompt), n, pinned);
  }

  /// Its prompt is computed, and it goes on generating.
  int run(const Prompt& prompt, int n = 1, std::optional<int> pinned = {}) {
    const ReplicaRouter::Route route = queue(prompt, n, pinned);
    router_.release(route.replica, 0, route.new_tokens);
    return route.replica;
  }

  ReplicaRouter::Route finish(const Prompt& prompt, std::optional<int> pinned = {}) {
    const ReplicaRouter::Route route = queue(prompt, 1, pinned);
    router_.release(route.replica, 1, route.new_tokens);
    return route;
  }

  ReplicaRouter router_{std::vector<int64_t>(3, 1 << 20)};
};

TEST_F(Routing, UnrelatedPromptsTakeTurns) {
  for (int i = 0; i < 7; ++i) EXPECT_EQ(finish(counting_from(1000 * i, 100)).replica, i % 3);
}

TEST_F(Routing, APromptFollowsItsLongestPrefix) {
  finish(counting_from(0, 2 * kBlock), 0);
  finish(counting_from(0, 3 * kBlock + 5), 1);
  const ReplicaRouter::Route route = finish(counting_from(0, 9 * kBlock));
  EXPECT_EQ(route.replica, 1);
  EXPECT_EQ(route.new_tokens, 6 * kBlock);
}

TEST_F(Routing, SaltAndPicturesArePartOfThePrefix) {
  const auto showing = [](uint8_t picture, const char* salt) {
    Prompt prompt = counting_from(0, 4 * kBlock);
    prompt.media = {std::make_shared<MediaItem>(MediaItem{.key = {picture}})};
    prompt.spans = {{.start = kBlock + 3, .length = 9}};
    prompt.cache_salt = salt;
    return prompt;
  };
  finish(showing(1, "a"), 0);
  EXPECT_EQ(finish(showing(1, "a"), 0).new_tokens, 0);
  EXPECT_EQ(finish(showing(2, "a"), 0).new_tokens, 3 * kBlock);
  EXPECT_EQ(finish(showing(1, "b"), 0).new_tokens, 4 * kBlock);
}

TEST_F(Routing, AHotPrefixSpreadsHoweverLongItIs) {
  const Prompt hot = counting_from(0, 400 * kBlock);
  std::vector<int> counts(3);
  for (int i = 0; i < 4; ++i) ++counts[run(hot)];
  EXPECT_THAT(counts, ElementsAre(4, 0, 0));
  for (int i = 4; i < 30; ++i) ++counts[run(hot)];
  EXPECT_THAT(counts, ElementsAre(10, 10, 10));
}

TEST_F(Routing, APromptJoinsAPrefixThatIsStillBeingComputed) {
  const int first = queue(counting_from(0, 5000)).replica;
  EXPECT_EQ(queue(counting_from(0, 5010)).replica, first);
}

TEST_F(Routing, QueuedTokensAndOpenChoicesAreBothLoad) {
  queue(counting_from(0, 5000), 1, 0);
  run(counting_from(10000, 10), 3, 1);
  run(counting_from(20000, 10), 2, 2);
  EXPECT_EQ(finish(counting_from(30000, 10)).replica, 2);
  router_.release(0, 0, 5000);
  EXPECT_EQ(finish(counting_from(40000, 10)).replica, 0);
}

TEST_F(Routing, ItRemembersNoMoreThanTheCacheHoldsAndForgetsEndsFirst) {
  start({6 * kBlock, 0});
  const Prompt old = counting_from(0, 4 * kBlock);
  finish(old, 0);
  finish(counting_from(1000, 3 * kBlock), 0);
  EXPECT_EQ(finish(old, 0).new_tokens, kBlock);
  router_.forget(0);
  EXPECT_EQ(finish(old, 0).new_tokens, old.size());

  finish(old, 1);
  EXPECT_EQ(finish(old, 1).new_tokens, old.size());
}

}  // namespace
}  // namespace foveal
