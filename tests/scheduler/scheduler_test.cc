#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/error.h"
#include "tests/scheduler/simulation.h"

namespace foveal {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr CacheGroup kFullGroup{.kind = CacheKind::kFull};
constexpr CacheGroup kWindowGroup{.kind = CacheKind::kWindow, .window_tokens = 12};
constexpr CacheGroup kRecurrentGroup{.kind = CacheKind::kRecurrent, .state_pages = 3};

PromptBuilder text(int count, TokenId first = 100) { return PromptBuilder().text(count, first); }

/// Runs with one step in flight and with two. A test may change `config_` before it first uses
/// `engine()`. Every `run` and `drain` also checks the answers, and that nothing is left held.
class SchedulerTest : public testing::TestWithParam<int> {
 protected:
  Simulation& engine() {
    if (!simulation_) simulation_.emplace(config_, GetParam());
    return *simulation_;
  }

  const RequestUpdate& received(RequestId id) { return engine().record(id).received; }
  int cached_tokens(const PromptBuilder& prompt) {
    return engine().run(prompt).received.cached_tokens;
  }
  std::vector<int> prefill_chunks(const PromptBuilder& prompt) {
    return engine().run(prompt, {.max_tokens = 1}).chunks;
  }
  void run_until_output(RequestId id, size_t tokens) {
    while (received(id).tokens.size() < tokens) ASSERT_TRUE(engine().tick());
  }

  /// Submits the prompt four times at once, and returns each one's cached tokens.
  std::vector<int> cached_tokens_of_four(const PromptBuilder& prompt) {
    for (uint64_t seed = 0; seed < 4; ++seed) engine().add(prompt, {.max_tokens = 6, .seed = seed});
    engine().drain();
    return {received(1).cached_tokens, received(2).cached_tokens, received(3).cached_tokens,
            received(4).cached_tokens};
  }

  SchedulerConfig config_{.layout = {.block_tokens = 8, .groups = {kFullGroup}},
                          .pages = 200,
                          .max_sequences = 8,
                          .max_step_tokens = 32,
                          .encoder_rows = 64};

 private:
  std::optional<Simulation> simulation_;
};

INSTANTIATE_TEST_SUITE_P(Depth, SchedulerTest, testing::Values(1, 2));

// Priorities and limits

TEST_P(SchedulerTest, ChoicesThatShareAPromptGoTheirOwnWaysAndOutliveTheFirst) {
  const auto prompt = text(21).build();
  const RequestId first = engine().add(prompt, {.max_tokens = 40, .seed = 0});
  run_until_output(first, 12);
  for (uint64_t seed = 1; seed < 12; ++seed) engine().add(prompt, {.max_tokens = 20, .seed = seed});
  engine().cancel(first);
  engine().drain();
  EXPECT_NE(received(2).tokens, received(3).tokens);
}

TEST_P(SchedulerTest, WaitingRequestsRunByPriorityAndThenByArrival) {
  config_.max_sequences = 1;
  for (const int priority : {1, 0, -5, 0})
    engine().add(text(3), {.max_tokens = 2, .priority = priority});
  std::vector<RequestId> order;
  while (engine().tick()) {
    for (RequestId id = 1; id <= 4; ++id) {
      if (received(id).finish && std::ranges::count(order, id) == 0) order.push_back(id);
    }
  }
  EXPECT_THAT(order, ElementsAre(3, 2, 4, 1));
}

TEST_P(SchedulerTest, TheLeastUrgentRequestIsPreemptedThoughItIsOlder) {
  config_.pages = 9;
  const RequestId older = engine().add(text(8), {.max_tokens = 50, .priority = 1});
  run_until_output(older, 1);
  const RequestId urgent = engine().add(text(8, 200), {.max_tokens = 50});
  run_until_output(urgent, 50);
  EXPECT_EQ(engine().stats().preemptions, 1);
  EXPECT_EQ(engine().record(urgent).chunks.size(), 50);
  EXPECT_FALSE(received(older).finish);
  engine().drain();
}

TEST_P(SchedulerTest, AnUrgentRequestThatFitsPassesOneThatWaitsForPages) {
  config_.pages = 11;
  const RequestId running = engine().add(text(30), {.max_tokens = 18});
  const RequestId large = engine().add(text(60, 200));
  run_until_output(running, 3);
  run_until_output(engine().add(text(2, 300), {.max_tokens = 2, .priority = -1}), 2);
  EXPECT_FALSE(received(running).finish);
  EXPECT_TRUE(engine().record(large).chunks.empty());
  engine().drain();
}

TEST_P(SchedulerTest, ALongPromptLeavesRoomForOthersButNotWhenAlone) {
  config_.max_chunk_tokens = 10;
  EXPECT_THAT(prefill_chunks(text(40, 500)), ElementsAre(32, 8));
  const RequestId first = engine().add(text(35), {.max_tokens = 1});
  const RequestId second =
      engine().add(text(4, 300).media(picture(1, 14, true)).text(3), {.max_tokens = 20});
  engine().drain();
  EXPECT_THAT(engine().record(first).chunks, ElementsAre(10, 10, 10, 5));
  const std::vector<int>& chunks = engine().record(second).chunks;
  EXPECT_THAT(std::vector(chunks.begin(), chunks.begin() + 3), ElementsAre(4, 14, 3));
}

TEST_P(SchedulerTest, AResetForgetsPrefixesAndPicturesUnlessARequestRuns) {
  const PromptBuilder prompt = text(20).media(picture(1, 6)).text(2);
  run_until_output(engine().add(prompt), 1);
  EXPECT_FALSE(engine().reset_caches());
  engine().drain();
  EXPECT_EQ(cached_tokens(prompt), prompt.size() - 1);
  EXPECT_TRUE(engine().reset_caches());
  EXPECT_EQ(cached_tokens(prompt), 0);
  EXPECT_EQ(engine().stats().encoded_items, 2);
}

TEST_P(SchedulerTest, AGrammarFailureFailsItsRequestAndSpoilsNothing) {
  const RequestId stuck = engine().add(text(20), {.max_tokens = 9});
  const RequestId other = engine().add(text(5, 300), {.max_tokens = 9});
  engine().grammar_failure(stuck, 3);
  engine().drain();
  EXPECT_EQ(received(stuck).tokens.size(), 3);
  EXPECT_EQ(received(stuck).error, "no way on");
  EXPECT_EQ(received(stuck).refusal, RequestError::Kind::kUnavailable);
  EXPECT_EQ(received(other).finish, FinishReason::kLength);
  EXPECT_EQ(cached_tokens(text(20)), 19);
}

TEST_P(SchedulerTest, StepsAreCountedByTheirTokens) {
  engine().run(text(40), {.max_tokens = 3});
  const SchedulerStats stats = engine().stats();
  EXPECT_THAT(std::vector(stats.steps.begin(), stats.steps.begin() + 5),
              ElementsAre(2, 1, 0, 1, 0));
  EXPECT_EQ(stats.step_tokens, 42);
}

// The token budget

TEST_P(SchedulerTest, ALongPromptIsChunkedAndNoStepPassesMaxTokens) {
  EXPECT_THAT(engine().run(text(70), {.max_tokens = 3}).chunks, ElementsAre(32, 32, 6, 1, 1));
}

TEST_P(SchedulerTest, RunningSequencesTakeTheBudgetFirst) {
  run_until_output(engine().add(text(5), {.max_tokens = 20}), 1);
  EXPECT_THAT(prefill_chunks(text(70, 200)), ElementsAre(31, 31, 8));
}

TEST_P(SchedulerTest, WithoutChunkingAPromptWaitsUntilItFitsWhole) {
  config_.chunked_prefill = false;
  engine().add(text(20));
  EXPECT_THAT(prefill_chunks(text(20, 200)), ElementsAre(20));
}

TEST_P(SchedulerTest, RequestsStartInTheOrderTheyCame) {
  config_.pages = 1 + 6;
  const RequestId first = engine().add(text(20));
  const RequestId large = engine().add(text(40, 200));
  const RequestId small = engine().add(text(2, 300));
  run_until_output(first, 3);
  EXPECT_TRUE(engine().record(small).chunks.empty());
  run_until_output(small, 1);
  EXPECT_TRUE(received(large).finish);
}

TEST_P(SchedulerTest, ARequestThatCouldNeverFinishIsRefusedWithTheRemedy) {
  config_.pages = 1 + 10;
  const auto refused = [](const char* remedy) {
    return ThrowsMessage<RequestError>(HasSubstr(remedy));
  };
  EXPECT_THAT([&] { engine().add(text(70), {.max_tokens = 12}); }, refused("lower max_tokens"));
  EXPECT_THAT([&] { engine().add(text(0)); }, refused("at least one token"));
  EXPECT_THAT([&] { engine().add(text(1).media(picture(1, 65))); }, refused("max_pixels"));
  EXPECT_THAT([&] { engine().add(text(1).media(picture(1, 33, true))); },
              refused("--max-num-batched-tokens"));
  EXPECT_EQ(engine().run(text(70), {.max_tokens = 11}).received.tokens.size(), 11U);
}

// The prefix cache

TEST_P(SchedulerTest, ARepeatedPromptHitsAllButItsLastToken) {
  for (const int length : {3, 8, 9, 37}) {
    EXPECT_EQ(cached_tokens(text(length, 100 * length)), 0);
    EXPECT_EQ(cached_tokens(text(length, 100 * length)), length - 1);
  }
  EXPECT_EQ(engine().stats().prefix_queried_tokens, 2 * 57);
  EXPECT_EQ(engine().stats().prefix_hit_tokens, 57 - 4);
}

TEST_P(SchedulerTest, AHitEndsAtTheTokenWherePromptsPart) {
  engine().run(text(30));
  EXPECT_EQ(cached_tokens(text(13).text(9, 500)), 13);
}

TEST_P(SchedulerTest, TheNextTurnHitsTheAnswerToo) {
  config_.layout.groups = {kFullGroup, kWindowGroup, kRecurrentGroup};
  const auto answer = engine().run(text(30), {.max_tokens = 21}).received.tokens;
  EXPECT_EQ(cached_tokens(text(30).tokens(answer).text(5)), 50);
}

TEST_P(SchedulerTest, WhatWasComputedPastAStopTokenIsNotCached) {
  const TokenId first = engine().run(text(10), {.max_tokens = 1}).received.tokens[0];
  const auto& stopped = engine().run(text(10), {.stop_token_ids = {first}});
  EXPECT_EQ(stopped.received.finish, FinishReason::kStopToken);
  EXPECT_EQ(std::ssize(stopped.chunks), GetParam());
  EXPECT_EQ(cached_tokens(text(10).tokens({first}).text(5)), 10);
}

TEST_P(SchedulerTest, SaltsShareNothing) {
  engine().run(text(20).salt("a"));
  EXPECT_EQ(cached_tokens(text(20).salt("b")), 0);
  EXPECT_EQ(cached_tokens(text(20)), 0);
  EXPECT_EQ(cached_tokens(text(20).salt("a")), 19);
}

TEST_P(SchedulerTest, NothingHitsWithPrefixCachingOff) {
  config_.prefix_caching = false;
  config_.layout.groups = {kFullGroup, kRecurrentGroup};
  engine().run(text(20));
  EXPECT_THAT(prefill_chunks(text(20)), ElementsAre(20));
}

TEST_P(SchedulerTest, EvictionTakesTheTailOfTheLeastRecentlyUsedPrompt) {
  config_.pages = 1 + 8;
  prefill_chunks(text(32));
  prefill_chunks(text(32, 200));
  prefill_chunks(text(16, 300));
  EXPECT_THAT(prefill_chunks(text(17)), ElementsAre(1));
  EXPECT_THAT(prefill_chunks(text(32, 200)), ElementsAre(8));
}

TEST_P(SchedulerTest, SimultaneousIdenticalPromptsAreComputedOnce) {
  EXPECT_THAT(cached_tokens_of_four(text(3).media(picture(1, 20)).text(50)),
              ElementsAre(0, 72, 72, 72));
  EXPECT_EQ(engine().stats().encoded_items, 1);
}

TEST_P(SchedulerTest, SimultaneousPromptsShorterThanABlockAreComputedOnce) {
  EXPECT_THAT(cached_tokens_of_four(text(5)), ElementsAre(0, 4, 4, 4));
}

TEST_P(SchedulerTest, ARequestThatWaitsForAPrefixHoldsUpNoOther) {
  engine().add(text(10));
  const RequestId twin = engine().add(text(10));
  const RequestId other = engine().add(text(10, 200));
  engine().tick();
  EXPECT_TRUE(engine().record(twin).chunks.empty());
  EXPECT_THAT(engine().record(other).chunks, ElementsAre(10));
}

// Windows and recurrent state

TEST_P(SchedulerTest, AWindowHoldsOnlyWhatItCanStillSee) {
  config_.layout.groups = {kWindowGroup};
  config_.pages = 1 + config_.layout.pages_to_finish(400, config_.max_step_tokens);
  EXPECT_EQ(config_.pages, 1 + 7);
  run_until_output(engine().add(text(300), {.max_tokens = 100}), 50);
  EXPECT_LE(engine().stats().held_pages, 3);
  engine().drain();
}

TEST_P(SchedulerTest, BlocksThatLeftTheWindowStillServeHits) {
  config_.layout.groups = {kFullGroup, kWindowGroup};
  engine().run(text(150));
  EXPECT_EQ(cached_tokens(text(43).text(9, 500)), 43);
}

TEST_P(SchedulerTest, StateIsKeptWhereTheNextTurnWillPart) {
  config_.layout.groups = {kFullGroup, kRecurrentGroup};
  EXPECT_THAT(prefill_chunks(text(21).stable().text(4, 500)), ElementsAre(21, 4));
  EXPECT_EQ(cached_tokens(text(21).text(30, 600)), 21);
}

TEST_P(SchedulerTest, StateIsKeptWherePromptsWereSeenToBranch) {
  config_.layout.groups = {kFullGroup, kRecurrentGroup};
  engine().run(text(19).text(20, 500));
  EXPECT_EQ(cached_tokens(text(19).text(20, 600)), 0);
  EXPECT_EQ(cached_tokens(text(19).text(20, 700)), 19);
}

TEST_P(SchedulerTest, StateIsKeptAtTheEndOfAPicture) {
  config_.layout.groups = {kFullGroup, kRecurrentGroup};
  engine().run(text(3).media(picture(1, 20)).text(20, 500));
  EXPECT_EQ(cached_tokens(text(3).media(picture(1, 20)).text(20, 600)), 23);
}

TEST_P(SchedulerTest, StateIsKeptAtIntervalsAlongALongPrompt) {
  config_.layout.groups = {kRecurrentGroup};
  config_.snapshot_interval_tokens = 50;
  engine().run(text(170));
  EXPECT_EQ(cached_tokens(text(140).text(5, 500)), 100);
}

/// Turns of 20 tokens, of which the one at `edited` differs, and then the opening of a reply.
PromptBuilder turns(int count, int edited = -1) {
  constexpr TokenId kOpensTurn = 99;
  PromptBuilder prompt;
  for (int turn = 0; turn < count; ++turn) {
    prompt.text(1, kOpensTurn).text(19, turn == edited ? 500 : 100);
  }
  prompt.text(1, kOpensTurn).stable().text(3, 700);
  return prompt;
}

TEST_P(SchedulerTest, StateIsKeptAfterTheSystemPromptAndBeforeEachTurn) {
  config_.layout.groups = {kFullGroup, kRecurrentGroup};
  engine().run(turns(6));
  EXPECT_EQ(cached_tokens(turns(2, 1)), 21);
  EXPECT_EQ(cached_tokens(turns(6, 4)), 81);
}

TEST_P(SchedulerTest, GuessedStatesTakeABoundedShareOfThePages) {
  config_.layout.groups = {kFullGroup, kRecurrentGroup};
  config_.pages = 3 * 8 * 3;  // Three guesses, beside the one after the system prompt.
  config_.max_step_tokens = 256;
  EXPECT_THAT(prefill_chunks(turns(12)), ElementsAre(21, 80, 80, 60, 3));
}

TEST_P(SchedulerTest, StateIsKeptBeforeAFinalQuestionAndInsideALongMessage) {
  config_.layout.groups = {kFullGroup, kRecurrentGroup};
  config_.pages = 1000;
  engine().run(text(2000).text(20, 5000));
  EXPECT_EQ(cached_tokens(text(2000).text(20, 6000)), 2019 - 128);
  EXPECT_EQ(cached_tokens(text(1100).text(20, 7000)), 1024);
}

TEST_P(SchedulerTest, APromptOfUnderHalfAStepIsNotCutForAFinalQuestion) {
  config_.layout.groups = {kFullGroup, kRecurrentGroup};
  config_.pages = 1000;
  config_.max_step_tokens = 8192;
  EXPECT_THAT(prefill_chunks(text(2048)), ElementsAre(2047, 1));
}

TEST_P(SchedulerTest, SnapshotsAreSkippedWhenPagesAreShort) {
  config_.layout.groups = {kFullGroup, kRecurrentGroup};
  config_.pages = 1 + 4 + 3 + 2;
  EXPECT_THAT(prefill_chunks(text(21).stable().text(4, 500)), ElementsAre(25));
}

TEST_P(SchedulerTest, SimultaneousIdenticalPromptsShareARecurrentState) {
  config_.layout.groups = {kFullGroup, kRecurrentGroup};
  EXPECT_THAT(cached_tokens_of_four(text(45)), ElementsAre(0, 44, 44, 44));
}

// Images

TEST_P(SchedulerTest, OnlyTheSamePictureMatchesAPicture) {
  engine().run(text(3).media(picture(1, 20)).text(4));
  EXPECT_EQ(cached_tokens(text(3).media(picture(2, 20)).text(4)), 3);
  EXPECT_EQ(cached_tokens(text(3).tokens(std::vector(20, kPlaceholder)).text(4)), 3);
  EXPECT_EQ(cached_tokens(text(3).media(picture(1, 20)).text(4)), 26);
}

TEST_P(SchedulerTest, APictureInsideAHitIsNotEncodedAgain) {
  config_.encoder_rows = 20;
  engine().run(text(3).media(picture(1, 20)).text(4));
  engine().run(text(3).media(picture(2, 20)).text(4));
  engine().run(text(3).media(picture(1, 20)).text(4, 500));
  EXPECT_EQ(engine().stats().encoded_items, 2);
}

TEST_P(SchedulerTest, APictureIsEncodedOnceForDifferentPrompts) {
  for (const TokenId first : {100, 200, 300}) engine().add(text(3, first).media(picture(1, 9)));
  engine().drain();
  EXPECT_EQ(engine().stats().encoded_items, 1);
}

TEST_P(SchedulerTest, ChunksAndHitsMayEndInsideACausalPicture) {
  const PromptBuilder prompt = text(20).media(picture(1, 30));
  EXPECT_THAT(prefill_chunks(prompt), ElementsAre(32, 18));
  EXPECT_EQ(cached_tokens(prompt), 49);
  EXPECT_EQ(engine().stats().encoded_items, 1);
}

TEST_P(SchedulerTest, NeitherChunksNorHitsEndInsideABidirectionalPicture) {
  const PromptBuilder prompt = text(20).media(picture(1, 30, true));
  EXPECT_THAT(prefill_chunks(prompt), ElementsAre(20, 30));
  EXPECT_EQ(cached_tokens(prompt), 20);
}

TEST_P(SchedulerTest, PicturesThatDoNotFitTheEncoderCacheTogetherTakeTurns) {
  config_.encoder_rows = 12;
  config_.chunked_prefill = false;
  EXPECT_THAT(
      prefill_chunks(text(1).media(picture(1, 9)).media(picture(2, 9)).media(picture(1, 9))),
      ElementsAre(10, 9, 9));
}

// Preemption, cancellation and failure

TEST_P(SchedulerTest, TheYoungestIsPreemptedOnceAndResumesThroughTheCache) {
  config_.pages = 1 + 12;
  const RequestId older = engine().add(text(10), {.max_tokens = 50});
  const RequestId younger = engine().add(text(10, 200), {.max_tokens = 50});
  engine().drain();
  EXPECT_EQ(engine().stats().preemptions, 1);
  EXPECT_EQ(engine().record(older).chunks.size(), 50U);
  // It had six pages, of which the older one took the last two.
  EXPECT_THAT(engine().record(younger).chunks, testing::Contains(2 * 8 + 1));
}

TEST_P(SchedulerTest, CancellingAtAnyStageFreesAllAndLetsATwinGoOn) {
  config_.layout.groups = {kFullGroup, kWindowGroup, kRecurrentGroup};
  for (int ticks = 0; ticks < 16; ++ticks) {
    const PromptBuilder prompt = text(20, 100 * ticks).media(picture(ticks, 40)).text(9);
    const RequestId id = engine().add(prompt, {.max_tokens = 12});
    const RequestId twin = engine().add(prompt);
    for (int tick = 0; tick < ticks; ++tick) engine().tick();
    EXPECT_TRUE(engine().cancel(id));
    EXPECT_FALSE(engine().cancel(id));
    engine().drain();
    EXPECT_EQ(received(twin).finish, FinishReason::kLength);
  }
}

TEST_P(SchedulerTest, NonFiniteLogitsFailTheirRequestAlone) {
  const PromptBuilder prompt = text(3).media(picture(1, 9)).text(70);
  const RequestId non_finite = engine().add(prompt);
  const RequestId twin = engine().add(prompt);
  engine().runner().make_non_finite(non_finite, 5);
  engine().drain();
  EXPECT_EQ(received(non_finite).finish, FinishReason::kError);
  EXPECT_THAT(received(non_finite).error, HasSubstr("non-finite logits"));
  EXPECT_EQ(received(twin).finish, FinishReason::kLength);
}

TEST_P(SchedulerTest, EncoderRowsAreNotSharedBeforeTheyGaveFiniteLogits) {
  const auto item = picture(1, 9);
  engine().runner().make_non_finite(item);
  const RequestId non_finite =
      engine().add(text(3).media(item), {.max_tokens = 0, .prompt_logprobs = 0});
  EXPECT_EQ(engine().run(text(3, 200).media(picture(1, 9))).received.finish, FinishReason::kLength);
  EXPECT_EQ(received(non_finite).finish, FinishReason::kError);
}

TEST_P(SchedulerTest, NothingOfARequestThatFailsLateStaysCached) {
  config_.layout.groups = {kFullGroup, kWindowGroup, kRecurrentGroup};
  const PromptBuilder prompt = text(3).media(picture(1, 9)).text(30);
  const RequestId id = engine().add(prompt, {.max_tokens = 20});
  engine().runner().make_non_finite(id, prompt.size() + 10);
  engine().drain();
  EXPECT_EQ(received(id).tokens.size(), 11U);
  EXPECT_EQ(cached_tokens(prompt), 0);
  EXPECT_EQ(engine().stats().encoded_items, 2);
}

// Prompt logprobs

TEST_P(SchedulerTest, ScoringReadsNoCacheAndCoversEveryTokenButTheFirst) {
  engine().run(text(70));
  const auto& scored = engine().run(text(70), {.max_tokens = 2, .prompt_logprobs = 0}).received;
  EXPECT_EQ(scored.cached_tokens, 0);
  EXPECT_EQ(scored.prompt_logprobs.size(), 69U);
}

TEST_P(SchedulerTest, APromptPreemptedMidwayIsEncodedAgainButScoredOnce) {
  config_.pages = 1 + 11;
  config_.max_step_tokens = 3;
  engine().add(text(8), {.max_tokens = 50});
  const auto& scored = engine().run(text(5, 200).media(picture(1, 50)).text(5),
                                    {.max_tokens = 2, .prompt_logprobs = 0});
  EXPECT_EQ(engine().stats().preemptions, 1);
  EXPECT_EQ(engine().stats().encoded_items, 2);
  EXPECT_EQ(scored.received.prompt_logprobs.size(), 59U);
}

TEST_P(SchedulerTest, ZeroMaxTokensOnlyScores) {
  for (const int length : {1, 33}) {
    const auto& scored = engine().run(text(length), {.max_tokens = 0, .prompt_logprobs = 0});
    EXPECT_TRUE(scored.received.tokens.empty());
    EXPECT_EQ(std::ssize(scored.received.prompt_logprobs), length - 1);
    EXPECT_EQ(scored.received.finish, FinishReason::kLength);
  }
}

}  // namespace
}  // namespace foveal
