#include <gtest/gtest.h>

#include <optional>
#include <string>
#include <vector>

#include "base/random.h"
#include "chat/cancellation.h"
#include "chat/media/media_cache.h"
#include "chat/output/stop_matcher.h"

namespace foveal {
namespace {

struct Outcome {
  std::string text;
  std::optional<std::string> stop;

  bool operator==(const Outcome&) const = default;
};

/// The definition: the shortest start of the text that ends in a stop string.
Outcome search_whole(const std::string& text, const std::vector<std::string>& stops, bool include) {
  for (size_t end = 1; end <= text.size(); ++end) {
    for (size_t start = 0; start < end; ++start) {
      for (const std::string& stop : stops) {
        if (text.substr(start, end - start) != stop) continue;
        return {text.substr(0, include ? end : start), stop};
      }
    }
  }
  return {text, std::nullopt};
}

Outcome search_pieces(const std::vector<std::string>& pieces, const std::vector<std::string>& stops,
                      bool include) {
  const StopStrings strings(stops);
  StopMatcher matcher(strings, include);
  std::string out;
  for (const std::string& piece : pieces) {
    if (const std::string* stop = matcher.push(piece, true, out)) return {out, *stop};
  }
  matcher.finish(out);
  return {out, std::nullopt};
}

TEST(StopMatcher, AnySplitOfTheTextGivesTheSameResult) {
  uint64_t draws = 0;
  const auto below = [&](int bound) { return static_cast<int>(random_bits(7, draws++) % bound); };
  // Two letters make overlaps and near misses common.
  const auto word = [&](int length) {
    std::string text;
    for (int i = 0; i < length; ++i) text += "ab"[below(2)];
    return text;
  };
  int stopped = 0;
  constexpr int kTrials = 3000;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::vector<std::string> stops(1 + below(3));
    for (std::string& stop : stops) stop = word(1 + below(7));
    std::vector<std::string> pieces(below(10));
    std::string text;
    for (std::string& piece : pieces) text += piece = word(below(5));
    const bool include = below(2) == 1;

    const Outcome expected = search_whole(text, stops, include);
    ASSERT_EQ(search_pieces(pieces, stops, include), expected) << "trial " << trial;
    stopped += expected.stop ? 1 : 0;
  }
  EXPECT_GT(stopped, kTrials / 4);
  EXPECT_LT(stopped, kTrials * 3 / 4);
}

TEST(StopMatcher, WithholdsOnlyWhatCouldStillMatch) {
  const StopStrings strings({"</end>"});
  StopMatcher matcher(strings, false);
  std::string out;
  matcher.push("one </e", true, out);
  EXPECT_EQ(out, "one ");
  matcher.push("m> <", true, out);
  EXPECT_EQ(out, "one </em> ");
  matcher.finish(out);
  EXPECT_EQ(out, "one </em> <");
}

TEST(StopMatcher, AMatchCountsOnlyIfItEndsOnceStoppingIsAllowed) {
  const StopStrings strings({"aa"});
  StopMatcher matcher(strings, false);
  std::string out;
  EXPECT_EQ(matcher.push("aaba", false, out), nullptr);
  EXPECT_NE(matcher.push("ab", true, out), nullptr);
  EXPECT_EQ(out, "aab");
}

std::shared_ptr<const MediaItem> item(uint8_t name, size_t bytes) {
  return std::make_shared<MediaItem>(
      MediaItem{.pixels = std::vector<uint8_t>(bytes), .key = {name}});
}

TEST(MediaCache, DropsWhatWasUsedLeastRecently) {
  MediaCache cache(100);
  cache.insert(item(1, 40));
  cache.insert(item(2, 40));
  cache.insert(item(2, 40));
  ASSERT_TRUE(cache.find({1}));
  cache.insert(item(3, 40));
  EXPECT_TRUE(cache.find({1}));
  EXPECT_FALSE(cache.find({2}));
  EXPECT_TRUE(cache.find({3}));
}

TEST(MediaCache, KeepsCountingWhatRequestsHold) {
  MediaCache cache(100);
  cache.insert(item(1, 60));
  auto held = cache.find({1});
  cache.insert(item(2, 30));
  cache.insert(item(3, 30));
  EXPECT_FALSE(cache.find({2}));
  cache.insert(item(4, 60));
  EXPECT_FALSE(cache.find({4}));
  EXPECT_EQ(cache.find({1}), held);
  held = nullptr;
  cache.insert(item(4, 60));
  EXPECT_TRUE(cache.find({4}));
  EXPECT_FALSE(cache.find({1}));
}

TEST(MediaCache, AnItemLargerThanTheCacheEvictsNothing) {
  MediaCache cache(100);
  cache.insert(item(1, 100));
  cache.insert(item(2, 101));
  EXPECT_TRUE(cache.find({1}));
  EXPECT_FALSE(cache.find({2}));
}

TEST(Cancellation, CallsBackOnceWhicheverComesFirst) {
  int calls = 0;
  Cancellation late;
  late.on_cancel([&] { ++calls; });
  EXPECT_EQ(calls, 0);
  late.cancel();
  late.cancel();
  EXPECT_EQ(calls, 1);

  Cancellation early;
  early.cancel();
  early.on_cancel([&] { ++calls; });
  EXPECT_EQ(calls, 2);
}

}  // namespace
}  // namespace foveal
