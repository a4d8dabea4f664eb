#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "base/random.h"
#include "tests/scheduler/simulation.h"

namespace foveal {
namespace {

using Tokens = std::vector<TokenId>;

Tokens rising(int count, TokenId first) {
  Tokens tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

std::shared_ptr<const IndexedText> text_of(Tokens tokens) {
  return std::make_shared<IndexedText>(std::move(tokens));
}

class LookupTest : public testing::Test {
 protected:
  Tokens drafts_after(const Tokens& output, int most = 3) {
    Lookup lookup(texts_, config_);
    predicted_ = 0;
    for (const TokenId token : output) predicted_ += lookup.take(token);
    const Proposal proposal = lookup.propose(most, 0.1f);
    return {proposal.tokens.begin(), proposal.tokens.begin() + proposal.count};
  }

  LookupTexts texts_;
  DraftConfig config_;
  int predicted_ = 0;
};

TEST_F(LookupTest, ItProposesWhatFollowsTheLongestMatchInThePrompt) {
  texts_.prompt = text_of({1, 2, 3, 10, 11, 12, 9, 2, 3, 20, 21, 22});
  EXPECT_EQ(drafts_after({1, 2, 3}), (Tokens{10, 11, 12}));
  EXPECT_EQ(drafts_after({9, 2, 3}), (Tokens{20, 21, 22}));
  EXPECT_EQ(drafts_after({7, 3}), Tokens());
  config_.min_match = 4;
  EXPECT_EQ(drafts_after({1, 2, 3}), Tokens());
}

TEST_F(LookupTest, ItStopsBeforeAnImage) {
  texts_.prompt = text_of({1, 2, 3, IndexedText::kGap, 4});
  EXPECT_EQ(drafts_after({1, 2}), Tokens{3});
}

TEST_F(LookupTest, AnOutputThatRepeatsItselfGoesOnIntoItsOwnDrafts) {
  EXPECT_EQ(drafts_after({5, 1, 2, 1, 2, 1}, 5), (Tokens{2, 1, 2, 1, 2}));
}

TEST_F(LookupTest, OneTokenFindsThePlaceAgainAfterAnyEdit) {
  Tokens page = rising(100, 100);
  page[80] = 104;  // The same token further on must not draw it away.
  texts_.pages = text_of(page);
  const Tokens markup = rising(20, 900);
  Tokens inserted = {100, 101, 102, 103};
  inserted.insert(inserted.end(), markup.begin(), markup.end());
  inserted.push_back(104);
  EXPECT_EQ(drafts_after(inserted), (Tokens{105, 106, 107}));
  EXPECT_EQ(drafts_after({100, 101, 102, 7}), (Tokens{104, 105, 106}));  // Replaced.
  EXPECT_EQ(drafts_after({100, 101, 104}), (Tokens{105, 106, 107}));     // Left out.
  EXPECT_EQ(drafts_after({100, 101, 190, 191}), (Tokens{192, 193, 194}));
}

TEST_F(LookupTest, EachTokenOfAPredictionCountsOnce) {
  texts_.prediction = text_of(rising(8, 100));
  drafts_after({100, 101, 102, 7, 104, 105, 100, 101, 102, 104, 105});
  EXPECT_EQ(predicted_, 5);
}

/// One long request, on a device where a step of n rows takes n to the power `cost_power`.
struct TimedRun {
  TimedRun(double cost_power, float rate, int sequences = 1) {
    const SchedulerConfig config{
        .layout = {.block_tokens = 16,
                   .groups = {{.kind = CacheKind::kRecurrent, .state_pages = 1}}},
        .pages = 100,
        .max_sequences = sequences,
        .max_step_tokens = 256,
        .drafts = {.max_drafts = kMaxDrafts, .max_rows = 256}};
    Simulation simulation(config, 2);
    simulation.time_steps([&](int rows, bool verifies) {
      const double step = (verifies ? 1.1 : 1) * std::pow(rows, cost_power);
      seconds += step;
      return step;
    });
    uint64_t draws = 0;
    simulation.predict([&](Tokens& tokens) {
      for (TokenId& token : tokens) {
        if (random_uniform(1, draws++) >= rate) token = FakeRunner::kVocabulary;
      }
    });
    for (int i = 0; i < sequences; ++i) {
      simulation.add(PromptBuilder().text(1, 100 + i), {.max_tokens = kTokens});
    }
    simulation.drain();
    speed = kTokens * std::pow(sequences, cost_power) / seconds;
  }

  static constexpr int kTokens = 1000;
  double seconds = 0;
  double speed = 0;  // Over that without drafts.
};

TEST(DraftDepthTest, AGoodPredictionIsDraftedDeepWhereRowsAreCheap) {
  EXPECT_GT(TimedRun(0.1, 1).speed, 9);
  EXPECT_GT(TimedRun(0.5, 1).speed, 3);
}

TEST(DraftDepthTest, DraftsThatCannotPayCostUnderThreePercent) {
  for (const int sequences : {1, 8}) {
    EXPECT_GT(TimedRun(0.1, 0, sequences).speed, 0.97);   // They are wrong.
    EXPECT_GT(TimedRun(1, 0.9f, sequences).speed, 0.97);  // Each costs as much as a token.
  }
}

TEST(PrefillPacerTest, APromptIsCutToTheTimeBudgetOnlyBesideStreamsAndUnlessPromptsQueue) {
  const auto chunks_of_prompt = [](int streams, int prompts) {
    Simulation simulation(
        {.layout = {.block_tokens = 16,
                    .groups = {{.kind = CacheKind::kRecurrent, .state_pages = 1}}},
         .pages = 100,
         .max_sequences = 8,
         .max_step_tokens = 8192,
         .prefix_caching = false,
         .paced_step_seconds = 0.025},
        2);
    simulation.time_steps([](int rows, bool) { return 0.005 + rows * 25e-6; });  // 800 rows fit.
    for (int i = 0; i < streams; ++i) simulation.add(PromptBuilder().text(1), {.max_tokens = 40});
    for (int i = 0; i < 4; ++i) simulation.tick();
    const RequestId first = simulation.add(PromptBuilder().text(8000), {.max_tokens = 1});
    for (int i = 1; i < prompts; ++i) simulation.add(PromptBuilder().text(8000), {.max_tokens = 1});
    simulation.drain();
    return simulation.record(first).chunks;
  };
  const std::vector<int> paced = chunks_of_prompt(2, 1);
  ASSERT_GT(paced.size(), 8);
  EXPECT_NEAR(paced[paced.size() - 2], 800, 64);
  EXPECT_EQ(chunks_of_prompt(0, 1), std::vector{8000});
  EXPECT_EQ(chunks_of_prompt(2, 3), std::vector{8000});
}

}  // namespace
}  // namespace foveal
