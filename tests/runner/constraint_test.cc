#include "runner/constraint.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "backends/reference/reference_backend.h"
#include "runner/mask_maker.h"
#include "runner/timed_workers.h"

namespace foveal {
namespace {

// A token is a character, but for the first few, and '$' is the model's end token.
const Constraint::Vocabulary kCharacters = [] {
  Constraint::Vocabulary vocabulary{.size = 127,
                                    .end_tokens = {'$'},
                                    .blank_tokens = {' '},
                                    .texts = {"", "</t>", "<c>", ">\n", ">x", "</t>x"}};
  for (int token = static_cast<int>(vocabulary.texts.size()); token < vocabulary.size; ++token) {
    vocabulary.texts.emplace_back(1, static_cast<char>(token));
  }
  return vocabulary;
}();

std::vector<TokenId> ids_of(std::string_view text) { return {text.begin(), text.end()}; }

std::string characters_in(std::span<const uint32_t> mask) {
  std::string allowed;
  for (size_t token = 0; token < 32 * mask.size(); ++token) {
    if (mask[token / 32] >> (token % 32) & 1) allowed += static_cast<char>(token);
  }
  return allowed;
}

std::atomic<bool> gate_is_open = false;

/// Allows one of a few words. It throws on reading '!', spends 0.13 s on '~' and 0.5 ms on '-', and
/// works at '#' until the gate opens.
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
      const std::chrono::microseconds cost(token == '~' ? 130000 : token == '-' ? 500 : 0);
      const auto start = thread_time();
      while (thread_time() - start < cost || (token == '#' && !gate_is_open)) continue;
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

TEST_F(ConstraintTest, TagsCountAsTextHoweverTheyAreSpelled) {
  params_.reasoning = {.closer = {1}, .answer_openers = {2}};
  allow_words({"\2a"});
  EXPECT_EQ(after("q\1"), "\2");
  EXPECT_EQ(after("q<</t>"), "\2");
  EXPECT_EQ(after("q</t\3"), "\2");
  EXPECT_EQ(after("q</tq>"), "free");

  // No token may carry text past the grammar, and one that did would end the request.
  const auto allows = [&](std::string_view output, char token) {
    return after(output).find(token) != std::string::npos;
  };
  EXPECT_TRUE(allows("q</t", '>') && allows("q</t", '\3') && allows("q\n<c", 'q'));
  EXPECT_FALSE(allows("q</t", '\4'));
  EXPECT_FALSE(allows("q\n<c", '>'));
  EXPECT_EQ(after("q<c>"), "free");
  EXPECT_EQ(after("q\5"), "dead");

  params_.grammar = nullptr;
  params_.reasoning->budget = 5;
  params_.reasoning->forced_close = {1};
  EXPECT_EQ(after("qqqqqq"), "\1");
  EXPECT_EQ(after("</t>qq"), "free");
  EXPECT_EQ(after("<c>qqq"), "free");
}

TEST_F(ConstraintTest, AnAnswerOpenerEndsReasoningOnlyIfTheGrammarStartsWithIt) {
  params_.reasoning = {.closer = {'>'}, .answer_openers = ids_of("aT")};
  EXPECT_EQ(after("q\n").size(), kCharacters.size - 1);
  EXPECT_EQ(after("q\n").find('T'), std::string::npos);
  EXPECT_EQ(after("q\na"), "b");
  EXPECT_EQ(after("a"), "b");
  EXPECT_EQ(after("qq"), "free");
  EXPECT_EQ(after("qqa"), "free");  // Within a line it is only quoted.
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
      masks += (mask.grammar_failure ? "dead" : characters_in(mask.words)) + ",";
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

class SlowGrammarTest : public testing::Test {
 protected:
  static SequenceStep start(int row, std::shared_ptr<const Grammar> grammar,
                            std::string_view output) {
    const Request request{.params = {.grammar = std::move(grammar)}};
    return {.request = std::make_shared<const Request>(request),
            .row = row,
            .tokens = {'~'},
            .restored_output = ids_of(output)};
  }

  static std::shared_ptr<const Grammar> only(const std::string& word) {
    return std::make_shared<Words>(std::vector<std::string>{word});
  }

  /// For each, the characters that are allowed, or else why none is.
  std::vector<std::string> run(const std::vector<const SequenceStep*>& steps) {
    maker_->make(steps);
    std::vector<std::string> masks;
    masks.reserve(steps.size());
    for (const SequenceStep* step : steps) {
      const MaskMaker::Mask& mask = maker_->mask_of(*step);
      masks.push_back(mask.grammar_failure ? mask.grammar_failure->why : characters_in(mask.words));
    }
    maker_->end_step();
    return masks;
  }

  std::optional<RequestError::Kind> kind_of(const SequenceStep& step) const {
    const std::optional<GrammarFailure>& grammar_failure = maker_->mask_of(step).grammar_failure;
    return grammar_failure ? std::optional(grammar_failure->kind) : std::nullopt;
  }

  std::unique_ptr<Backend> backend_ = make_reference_backend(DType::kFloat32);
  std::vector<TokenId> latest_ = {0, 0};
  std::unique_ptr<MaskMaker> maker_ =
      std::make_unique<MaskMaker>(*backend_, latest_.data(), 2, kCharacters);
};

TEST_F(SlowGrammarTest, AMaskThatDoesNotEndFailsAloneAndBarsItsGrammar) {
  gate_is_open = false;
  SequenceStep stuck = start(0, only("#a"), "#");
  const SequenceStep honest = start(1, only("ab"), "a");
  const std::vector<std::string> masks = run({&stuck, &honest});
  EXPECT_NE(masks[0].find("takes too long"), std::string::npos);
  EXPECT_EQ(masks[1], "b");
  EXPECT_TRUE(stuck.request->params.grammar->is_barred());
  EXPECT_FALSE(honest.request->params.grammar->is_barred());

  const SequenceStep twin = start(1, stuck.request->params.grammar, "");
  const SequenceStep successor = start(0, only("xy"), "x");
  EXPECT_EQ(run({&twin, &successor}), (std::vector<std::string>{masks[0], "y"}));

  // The abandoned work keeps its request alive, even past the maker, and then lets it go.
  const std::weak_ptr<const Request> request = std::exchange(stuck.request, nullptr);
  maker_.reset();
  EXPECT_FALSE(request.expired());
  gate_is_open = true;
  while (!request.expired()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

TEST_F(SlowGrammarTest, WhileEveryThreadIsHeldAGrammarIsRefusedWithoutBlame) {
  maker_ = std::make_unique<MaskMaker>(*backend_, latest_.data(), 2, kCharacters, 0);
  gate_is_open = false;
  const SequenceStep honest = start(1, only("ab"), "a");
  std::vector<std::weak_ptr<const Request>> held;
  while (run({&honest}).front() == "b") {
    const SequenceStep stuck = start(0, only("#a"), "#");
    run({&stuck});
    EXPECT_EQ(kind_of(stuck), RequestError::Kind::kBadValue);
    held.push_back(stuck.request);
  }
  EXPECT_EQ(kind_of(honest), RequestError::Kind::kUnavailable);
  EXPECT_FALSE(honest.request->params.grammar->is_barred());

  gate_is_open = true;
  while (run({&honest}).front() != "b" ||
         !std::ranges::all_of(held, &std::weak_ptr<const Request>::expired)) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

TEST_F(SlowGrammarTest, ALongReplayIsAllowedItsTime) {
  const std::string output(500, '-');
  const SequenceStep step = start(0, only(output + "a"), output);
  EXPECT_EQ(run({&step}).front(), "a");
}

TEST_F(SlowGrammarTest, AGrammarThatStaysSlowFailsItsRequest) {
  SequenceStep step = start(0, only(std::string(20, '~')), "");
  int taken = 0;
  for (; run({&step}).front() == "~"; ++taken) step.restored_output.reset();
  EXPECT_GT(taken, 3);
  EXPECT_LE(taken, 13);
  EXPECT_TRUE(step.request->params.grammar->is_barred());
}

}  // namespace
}  // namespace foveal
