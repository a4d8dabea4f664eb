#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runner/token_bans.h"
#include "scheduler/request.h"
#include "text/grammar/grammar.h"

namespace foveal {

/// Which tokens one sequence may take next, by its grammar, its thinking budget and its bans.
class Constraint {
 public:
  struct Vocabulary {
    int size = 0;
    std::vector<TokenId> end_tokens;    // The model's, even under `ignore_eos`.
    std::vector<TokenId> blank_tokens;  // Those that are only white space, sorted.
    std::vector<std::string> texts;     // One for each token.
  };

  enum class Verdict { kFree, kMasked, kGrammarFailure };

  static bool is_needed(const SamplingParams& params);

  /// `request` and `vocabulary` must be alive during every call.
  Constraint(const Request& request, const Vocabulary& vocabulary);

  /// Takes the next token of the output.
  void take(TokenId token);

  /// Says what may come next, and fills `mask` if the verdict is kMasked. The mask also applies
  /// `allowed_token_ids` and `min_tokens`. Neither they nor a ban keeps an output from ending once
  /// its grammar is complete and no other token is left.
  Verdict fill(std::span<uint32_t> mask);

  int taken() const { return taken_; }

 private:
  enum class Stage {
    kUndecided,  // The output may yet open its reasoning.
    kReasoning,
    kAnswer,
    kEnded,  // The grammar has had its end token, which `ignore_eos` repeats from here on.
  };

  const SamplingParams& params() const { return request_.params; }
  bool grammar_applies() const;
  void feed_grammar(TokenId token);
  void take_undecided(TokenId token);
  void take_reasoning(TokenId token);
  void read_reasoning(std::string_view text);
  std::vector<TokenId> tokens_that_evade_the_grammar() const;
  std::optional<TokenId> forced_token() const;
  void narrow(std::span<uint32_t> mask, std::span<const TokenId> banned) const;
  Verdict fill_from_grammar(std::span<uint32_t> mask);

  const Request& request_;
  const Vocabulary& vocabulary_;
  TokenBans bans_;
  std::unique_ptr<GrammarMatcher> matcher_;
  bool off_grammar_ = false;            // It refused a token.
  std::vector<TokenId> stop_tokens_;    // The model's and the request's.
  std::vector<TokenId> false_openers_;  // Answer openers with which the grammar cannot start.
  Stage stage_ = Stage::kAnswer;
  int taken_ = 0;
  size_t opened_ = 0;  // Tokens of the opener so far.
  int reasoned_ = 0;
  size_t forced_ = 0;
  /// What ends the reasoning, as text, since the reply is parsed as text: the closer comes first,
  /// then the answer openers, each after a line break. Within a line they are only quoted.
  std::vector<std::string> tags_;
  size_t longest_tag_ = 0;
  /// The end of the reasoning, no longer than the longest tag. Its start counts as a line's.
  std::string recent_ = "\n";
};

}  // namespace foveal
