#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "base/random.h"
#include "chat/output/delta_pacer.h"
#include "chat/output/repetition_detector.h"

namespace foveal {
namespace {

/// The definition.
bool ends_in_loop(const std::vector<TokenId>& tokens, const RepetitionDetection& settings) {
  for (int size = std::max(settings.min_pattern_size, 1); size <= settings.max_pattern_size;
       ++size) {
    const int length = size * settings.min_count;
    if (length > std::ssize(tokens)) break;
    if (std::equal(tokens.end() - length, tokens.end() - size, tokens.end() - length + size)) {
      return true;
    }
  }
  return false;
}

TEST(RepetitionDetector, FindsEveryLoopAndNothingElse) {
  uint64_t draws = 0;
  const auto below = [&](int bound) { return static_cast<int>(random_bits(3, draws++) % bound); };
  int loops = 0;
  for (int trial = 0; trial < 500; ++trial) {
    const int longest = below(6);
    const RepetitionDetection settings{longest, below(longest + 1), 2 + below(3)};
    RepetitionDetector detector(settings);
    std::vector<TokenId> tokens;
    while (tokens.size() < 30) {
      tokens.push_back(below(2));
      const bool expected = ends_in_loop(tokens, settings);
      ASSERT_EQ(detector.push(tokens.back()), expected) << trial;
      loops += expected ? 1 : 0;
    }
  }
  EXPECT_GT(loops, 100);
}

struct DeltaList : ReplyListener {
  void on_start(std::vector<PreparedPrompt> /*prompts*/) override {}
  void on_delta(ChoiceDelta delta) override { deltas.push_back(std::move(delta)); }
  void on_finish(const Usage& /*usage*/) override {}
  void on_error(std::exception_ptr /*error*/) override {}

  std::vector<ChoiceDelta> deltas;
};

TEST(DeltaPacer, TextNeverComesBetweenThePiecesOfACall) {
  DeltaPacer pacer(2);
  DeltaList list;
  pacer.push({.tool_calls = {{.id = "id", .name = "f", .arguments = "{"}}, .tokens = {1}}, list);
  pacer.push({.tool_calls = {{.arguments = "}"}}, .tokens = {2}}, list);
  EXPECT_EQ(list.deltas.size(), 1);
  pacer.push({.text = "Done", .tokens = {3}}, list);
  ASSERT_EQ(list.deltas.size(), 3);
  EXPECT_EQ(list.deltas[1].tool_calls.at(0).arguments, "}");
  EXPECT_EQ(list.deltas[2].text, "Done");
  EXPECT_EQ(list.deltas[2].tokens, (std::vector<TokenId>{2, 3}));
  EXPECT_TRUE(list.deltas[2].tool_calls.empty());
}

}  // namespace
}  // namespace foveal
