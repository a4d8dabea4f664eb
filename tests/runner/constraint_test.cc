#include "runner/constraint.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <ctime>
#include <string>

#include "backends/reference/reference_backend.h"
#include "runner/mask_maker.h"

namespace foveal {
namespace {

// A token is a character, and '$' is the model's end token.
const Constraint::Vocabulary kCharacters{.size = 127, .end_tokens = {'$'}, .blank_tokens = {' '}};

std::vector<TokenId> ids_of(std::string_view text) { return {text.begin(), text.end()}; }

std::string characters_in(std::span<const uint32_t> mask) {
  std::string allowed;
  for (size_t token = 0; token < 32 * mask.size(); ++token) {
    if (mask[token / 32] >> (token % 32) & 1) allowed += static_cast<char>(token);
  }
  return allowed;
}

/// Allows one of a few words, throws on reading '!', and spends 0.4 s on reading '~'.
class Words : public Grammar {
 public:
  explicit Words(std::vector<std::string> words) : words_(std::move(words)) {}
  std::unique_ptr<GrammarMatcher> start() const override { return std::make_unique<Rests>(words_); }
  size_t memory_bytes() const override { return 0; }

 private:
  struct Rests : GrammarMatcher {
    explicit Rests(std::vector<std::string> words) : rests(std::move(words)) {}

    void fill(std::span<uint32_t> mask) override {
      std::ranges::fill(mask, 0);
      for (const std::string& rest : rests) {
        if (!rest.empty()) mask[rest[0] / 32] |= 1u << (rest[0] % 32);
      }
    }

    bool accept(TokenId token) override {
      if (token == '!') throw std::runtime_error("broken");
      const std::clock_t start = std::clock();
      while (token == '~' && std::clock() - start < CLOCKS_PER_SEC * 2 / 5) continue;
      std::vector<std::string> next;
      for (const std::string& rest : rests) {
        if (rest.starts_with(static_cast<char>(token))) next.push_back(rest.substr(1));
      }
      if (!next.empty()) rests = next;
      return !next.empty();
    }

    bool is_complete() const override { return std::ranges::count(rests, "") > 0; }

    std::vector<std::string> rests;
  };

  std::vector<std::string> words_;
};

class ConstraintTest : public testing::Test {
 protected:
  /// The characters that may follow `output`, or else "free" or "dead".
  std::string after(std::string_view output) const {
    const Request request{.params = params_};
    Constraint constraint(request, kCharacters);
    for (const char token : output) constraint.take(token);
    std::vector<uint32_t> mask(4, 0x55555555);
    const Constraint::Verdict verdict = constraint.fill(mask);
    if (verdict == Constraint::Verdict::kMasked) return characters_in(mask);
    return verdict == Constraint::Verdict::kFree ? "free" : "dead";
  }

  void allow_words(std::vector<std::string> words) {
    params_.grammar = std::make_shared<Words>(std::move(words));
  }

  SamplingParams params_{.grammar =
                             std::make_shared<Words>(std::vector<std::string>{"ab", "abc", "x"})};
};

TEST_F(ConstraintTest, TheOutputMayEndOnlyWhereTheGrammarIsComplete) {
  params_.stop_token_ids = {'x'};
  EXPECT_EQ(after(""), "a");
  EXPECT_EQ(after("a"), "b");
  EXPECT_EQ(after("ab"), "$cx");
  EXPECT_EQ(after("ab$"), "$");
  EXPECT_EQ(after("ab$$"), "$");
}

TEST_F(ConstraintTest, OtherLimitsNarrowTheGrammarButLetItEnd) {
  params_.min_tokens = 9;
  EXPECT_EQ(after("ab"), "c");
  EXPECT_EQ(after("abc"), "$");
  params_.allowed_token_ids = ids_of("abz");
  EXPECT_EQ(after(""), "a");
  EXPECT_EQ(after("ab"), "$");
  params_.allowed_token_ids = ids_of("a");
  EXPECT_EQ(after("a"), "dead");
}

TEST_F(ConstraintTest, TheGrammarStartsAfterTheWholeCloser) {
  params_.reasoning = {.closer = ids_of("))>")};
  EXPECT_EQ(after(""), "free");
  EXPECT_EQ(after("a))q>"), "free");
  EXPECT_EQ(after("q)))>"), "ax");
  EXPECT_EQ(after("))>a"), "b");
}

TEST_F(ConstraintTest, AnAnswerOpenerEndsReasoningOnlyIfTheGrammarStartsWithIt) {
  params_.reasoning = {.closer = {'>'}, .answer_openers = ids_of("aT")};
  EXPECT_EQ(after("qq").size(), kCharacters.size - 1);
  EXPECT_EQ(after("qq").find('T'), std::string::npos);
  EXPECT_EQ(after("qqa"), "b");
}

TEST_F(ConstraintTest, UnopenedReasoningMayOpenOnlyAtTheStart) {
  allow_words({" a", "<b"});
  params_.reasoning = {.opener = ids_of("<t"), .closer = {'>'}};
  EXPECT_EQ(after(""), " <");
  EXPECT_EQ(after("<"), "bt");
  EXPECT_EQ(after("<b"), "$");
  EXPECT_EQ(after(" "), "<a");
  EXPECT_EQ(after(" <"), "t");
  EXPECT_EQ(after(" <t"), "free");
  EXPECT_EQ(after(" <tq>"), " <");
  EXPECT_EQ(after("<tq><"), "b");
}

TEST_F(ConstraintTest, TheBudgetForcesTheCloserAfterExactlyItsTokens) {
  params_.reasoning = {
      .opener = {'<'}, .closer = {'>'}, .budget = 2, .forced_close = ids_of("..>")};
  params_.allowed_token_ids = ids_of("<qx");
  EXPECT_EQ(after("<q"), "free");
  EXPECT_EQ(after("<qq"), ".");
  EXPECT_EQ(after("<qq.."), ">");
  EXPECT_EQ(after("<qq..>"), "x");
  params_.grammar = nullptr;
  EXPECT_EQ(after("  <q."), ".");
  EXPECT_EQ(after("<q>qq"), "free");
  EXPECT_EQ(after("q<qq"), "free");
  params_.reasoning->budget = 0;
  EXPECT_EQ(after("<"), ".");
}

TEST_F(ConstraintTest, AGrammarThatBindsReasoningAppliesAtOnceAndOutranksTheBudget) {
  allow_words({"abc", "ab>d"});
  params_.reasoning = {.closer = {'>'}, .budget = 1, .forced_close = {'>'}};
  params_.grammar_binds_reasoning = true;
  EXPECT_EQ(after(""), "a");
  EXPECT_EQ(after("a"), "b");
  EXPECT_EQ(after("ab"), ">");
  EXPECT_EQ(after("ab>"), "d");
}

TEST_F(ConstraintTest, MasksFollowPendingTokensAndRestoredOutputsAndFailAlone) {
  constexpr int kRows = 9;
  allow_words({"abc", "xy", "!a"});
  const auto backend = make_reference_backend(DType::kFloat32);
  std::vector<TokenId> latest = ids_of("ax!axaxax");
  MaskMaker maker(*backend, latest.data(), kRows, kCharacters);
  auto request = std::make_shared<const Request>(Request{.params = params_});
  std::vector<SequenceStep> steps;
  const auto run_step = [&] {
    std::vector<const SequenceStep*> all;
    all.reserve(steps.size());
    for (const SequenceStep& step : steps) all.push_back(&step);
    maker.make(all);
    maker.end_step();
    std::string masks;
    for (const SequenceStep& step : steps) {
      const MaskMaker::Mask& mask = maker.mask_of(step);
      masks += (mask.dead_end.empty() ? characters_in(mask.words) : "dead") + ",";
    }
    return masks;
  };
  steps.reserve(kRows);
  for (int row = 0; row < kRows; ++row) {
    steps.push_back(
        {.request = request, .row = row, .tokens = {'p'}, .restored_output = ids_of("")});
  }
  EXPECT_TRUE(run_step().starts_with("!ax,!ax,"));

  for (SequenceStep& step : steps) {
    step.tokens = {kPendingToken};
    step.restored_output.reset();
  }
  steps[3].tokens = {'x'};
  EXPECT_EQ(run_step(), "b,y,dead,y,y,b,y,b,y,");

  steps = {{.request = request, .row = 2, .tokens = {'b'}, .restored_output = ids_of("ab")}};
  EXPECT_EQ(run_step(), "c,");

  steps.clear();
  request.reset();
  run_step();
  EXPECT_EQ(params_.grammar.use_count(), 1);
}

TEST_F(ConstraintTest, AGrammarThatStaysSlowFailsItsRequest) {
  allow_words({"~~~~"});
  const auto backend = make_reference_backend(DType::kFloat32);
  const TokenId latest = '~';
  MaskMaker maker(*backend, &latest, 1, kCharacters);
  SequenceStep step{.request = std::make_shared<const Request>(Request{.params = params_}),
                    .tokens = {'~'},
                    .restored_output = ids_of("")};
  for (int taken = 0; taken <= 3; ++taken) {
    maker.make(std::vector<const SequenceStep*>{&step});
    EXPECT_EQ(maker.mask_of(step).dead_end.empty(), taken < 3) << taken;
    step.restored_output.reset();
  }
}

}  // namespace
}  // namespace foveal
