#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/random.h"
#include "tests/scheduler/simulation.h"

namespace foveal {
namespace {

constexpr int kRunsPerLayout = 200;
constexpr int kRequestsPerRun = 20;
constexpr int kMaxPrompt = 40;
constexpr int kMaxOutput = 40;
constexpr int kPictures = 4;
constexpr int kMaxBlockRows = 5;

/// What the runs went through, to show that they reached the cases that matter.
struct Coverage {
  int64_t preemptions = 0;
  int64_t hits = 0;
  int64_t hits_inside_blocks = 0;
  int64_t cancels = 0;
  int64_t errors = 0;
  int64_t stops = 0;
  int64_t grammar_failures = 0;
  int64_t resets = 0;
  int64_t slices = 0;
  DraftStats drafts;
};

/// One seeded run: a random small configuration, and requests that overlap in time and content.
class RandomTraffic {
 public:
  RandomTraffic(uint64_t seed, const std::vector<CacheKind>& kinds, bool drafts)
      : seed_(seed),
        crowded_(one_in(2)),
        config_(random_config(kinds, drafts)),
        simulation_(config_, between(1, 2)) {
    if (!drafts) return;
    simulation_.predict([this](std::vector<TokenId>& tokens) {
      for (TokenId& token : tokens) token += one_in(8) ? 1 : 0;
    });
  }

  void run(Coverage& coverage) {
    const int pace = between(0, crowded_ ? 3 : 16);
    for (int count = 1; count <= kRequestsPerRun; ++count) {
      add_request();
      for (int ticks = between(0, pace); ticks > 0; --ticks) simulation_.tick();
      if (one_in(6)) coverage.cancels += simulation_.cancel(between(std::max(1, count - 4), count));
      if (one_in(15)) coverage.resets += simulation_.reset_caches();
    }
    simulation_.drain();

    coverage.drafts.add(simulation_.stats().drafts);
    coverage.slices += std::ssize(simulation_.slices());
    coverage.preemptions += simulation_.stats().preemptions;
    for (RequestId id = 1; id <= kRequestsPerRun; ++id) {
      const RequestUpdate& received = simulation_.record(id).received;
      FOVEAL_CHECK(received.finish != FinishReason::kError || may_fail_.contains(id));
      FOVEAL_CHECK(received.prompt_logprobs.empty() || received.cached_tokens == 0);
      coverage.hits += received.cached_tokens > 0;
      coverage.hits_inside_blocks += received.cached_tokens % config_.layout.block_tokens != 0;
      coverage.errors += received.finish == FinishReason::kError;
      coverage.grammar_failures += received.refusal.has_value();
      coverage.stops += received.finish == FinishReason::kStopToken;
    }
  }

 private:
  int between(int least, int most) {
    return least + static_cast<int>(random_bits(seed_, draws_++) % (most - least + 1));
  }
  bool one_in(int count) { return between(1, count) == 1; }

  SchedulerConfig random_config(const std::vector<CacheKind>& kinds, bool drafts) {
    SchedulerConfig config{.layout = {.block_tokens = between(1, crowded_ ? 4 : 8)},
                           .max_sequences = between(crowded_ ? 6 : 1, 10),
                           .max_step_tokens = between(kMaxBlockRows, crowded_ ? 10 : 32),
                           .encoder_rows = between(2 * kMaxBlockRows, 4 * kMaxBlockRows),
                           .prefix_caching = !one_in(10),
                           .chunked_prefill = !one_in(6),
                           .snapshot_interval_tokens = between(5, 40),
                           .max_chunk_tokens = one_in(3) ? between(1, 12) : 0,
                           .encoder_slice_seconds = one_in(3) ? between(1, 8) / 2.0 : 0};
    if (!config.chunked_prefill) config.max_step_tokens = kMaxPrompt + kMaxOutput;
    for (const CacheKind kind : kinds) {
      config.layout.groups.push_back(
          {.kind = kind,
           .window_tokens = kind == CacheKind::kWindow ? between(2, crowded_ ? 40 : 14) : 0,
           .state_pages = kind == CacheKind::kRecurrent ? between(1, 3) : 0});
    }
    const int least =
        config.layout.pages_to_finish(kMaxPrompt + kMaxOutput - 1, config.max_step_tokens);
    config.pages = 1 + least + (one_in(4) ? 0 : between(0, crowded_ ? least : 10 * least));
    if (drafts) config.drafts = {between(1, kMaxDrafts), config.max_step_tokens};
    return config;
  }

  /// An image's shape follows from its name, as its plan does from its key.
  std::shared_ptr<const MediaItem> picture_named(int name) const {
    const uint64_t bits = random_bits(~seed_, name);
    const int blocks = name == 0 ? 2 : 1;
    return picture(name, blocks * (1 + static_cast<int>(bits % kMaxBlockRows)), name % 2 == 1,
                   blocks);
  }

  /// Adds a few tokens or an image, if there is room. Returns the image.
  std::shared_ptr<const MediaItem> extend(PromptBuilder& prompt) {
    if (prompt.size() + 2 * kMaxBlockRows + 1 > kMaxPrompt) return nullptr;
    if (one_in(3)) {
      auto item = picture_named(between(0, kPictures - 1));
      prompt.media(item);
      return item;
    }
    const int count = between(1, 9);
    if (one_in(8)) {
      prompt.tokens(std::vector(count, kPlaceholder));
    } else {
      prompt.text(count, between(0, 2));
    }
    return nullptr;
  }

  /// A new prompt, or one that repeats an earlier prompt, part of one, or one with its answer.
  PromptBuilder random_prompt() {
    PromptBuilder prompt;
    if (!history_.empty() && !one_in(crowded_ ? 2 : 5)) {
      prompt = history_[between(0, static_cast<int>(history_.size()) - 1)];
    }
    for (int count = between(prompt.size() == 0 ? 1 : 0, 3); count > 0; --count) {
      extend(prompt);
      if (one_in(3)) prompt.stable();
      if (one_in(2)) history_.push_back(prompt);
    }
    if (one_in(12)) prompt.salt("tenant");
    return prompt;
  }

  void add_request() {
    PromptBuilder prompt = random_prompt();
    SamplingParams params{.max_tokens = one_in(12) ? 0 : between(1, crowded_ ? kMaxOutput : 12),
                          .seed = between(0, 2)};
    if (one_in(3)) params.stop_token_ids = {between(0, FakeRunner::kVocabulary - 1)};
    if (one_in(8)) params.prompt_logprobs = 0;
    if (seed_ % 2 == 1) params.priority = between(-2, 2);
    std::vector<TokenId> end_tokens;
    if (one_in(4)) end_tokens = {0};
    const auto non_finite_item = one_in(10) ? extend(prompt) : nullptr;

    const RequestId id = simulation_.add(prompt, params, end_tokens);
    if (non_finite_item) {
      simulation_.runner().make_non_finite(non_finite_item);
      may_fail_.insert(id);
      return;
    }
    if (one_in(10)) {
      simulation_.runner().make_non_finite(id, between(0, prompt.size() + params.max_tokens));
      may_fail_.insert(id);
    }
    if (one_in(10)) {
      simulation_.grammar_failure(id, between(0, params.max_tokens));
      may_fail_.insert(id);
    }
    history_.push_back(prompt);
    prompt.tokens(simulation_.record(id).expected.tokens);
    if (prompt.size() <= kMaxPrompt) history_.push_back(prompt);
  }

  uint64_t seed_;
  uint64_t draws_ = 0;
  bool crowded_;  // Long answers in a tiny pool, so that sequences are preempted.
  SchedulerConfig config_;
  Simulation simulation_;
  std::vector<PromptBuilder> history_;
  std::set<RequestId> may_fail_;
};

struct Model {
  const char* name;
  std::vector<CacheKind> kinds;

  friend void PrintTo(const Model& model, std::ostream* out) { *out << model.name; }
};

class RandomTrafficTest : public testing::TestWithParam<Model> {};

TEST_P(RandomTrafficTest, EveryRequestEndsOnceWithTheAnswerItWouldGetAloneAndNothingLeaks) {
  Coverage coverage;
  for (int seed = 0; seed < kRunsPerLayout; ++seed) {
    ASSERT_NO_THROW(RandomTraffic(seed, GetParam().kinds, seed % 4 >= 2).run(coverage))
        << "seed " << seed;
  }
  EXPECT_GT(coverage.drafts.accepted_tokens, 10 * kRunsPerLayout);
  EXPECT_GT(coverage.drafts.draft_tokens - coverage.drafts.accepted_tokens, 10 * kRunsPerLayout);
  // A recurrent state does not grow, so without attention there is never a need to preempt.
  if (GetParam().kinds != std::vector{CacheKind::kRecurrent}) {
    EXPECT_GT(coverage.preemptions, kRunsPerLayout / 4);
  }
  EXPECT_GT(coverage.hits, kRunsPerLayout);
  EXPECT_GT(coverage.hits_inside_blocks, kRunsPerLayout / 2);
  EXPECT_GT(coverage.cancels, kRunsPerLayout);
  EXPECT_GT(coverage.errors, kRunsPerLayout / 2);
  EXPECT_GT(coverage.grammar_failures, kRunsPerLayout / 2);
  EXPECT_GT(coverage.resets, kRunsPerLayout / 20);
  EXPECT_GT(coverage.slices, kRunsPerLayout / 4);
  EXPECT_GT(coverage.stops, kRunsPerLayout);
}

using enum CacheKind;

INSTANTIATE_TEST_SUITE_P(Layouts, RandomTrafficTest,
                         testing::Values(Model{"Full", {kFull}}, Model{"Window", {kWindow}},
                                         Model{"Recurrent", {kRecurrent}},
                                         Model{"FullAndWindows", {kWindow, kFull, kWindow}},
                                         Model{"FullAndRecurrent", {kRecurrent, kFull}},
                                         Model{"AllThree", {kFull, kWindow, kRecurrent}}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace foveal
