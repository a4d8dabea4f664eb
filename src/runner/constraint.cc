#include "runner/constraint.h"

#include <algorithm>
#include <iterator>
#include <string>
#include <string_view>

namespace foveal {
namespace {

bool is_listed(std::span<const TokenId> tokens, TokenId token) {
  return std::ranges::find(tokens, token) != tokens.end();
}

bool allows(std::span<const uint32_t> mask, TokenId token) {
  return (mask[token / 32] >> (token % 32) & 1) != 0;
}

void set_tokens(std::span<uint32_t> mask, std::span<const TokenId> tokens, bool allowed) {
  for (const TokenId token : tokens) {
    const uint32_t bit = 1u << (token % 32);
    mask[token / 32] = allowed ? mask[token / 32] | bit : mask[token / 32] & ~bit;
  }
}

Constraint::Verdict allow_only(std::span<uint32_t> mask, std::span<const TokenId> tokens) {
  std::ranges::fill(mask, 0);
  set_tokens(mask, tokens, true);
  return tokens.empty() ? Constraint::Verdict::kGrammarFailure : Constraint::Verdict::kMasked;
}

bool allows_any(std::span<const uint32_t> mask) {
  return std::ranges::any_of(mask, [](uint32_t word) { return word != 0; });
}

constexpr std::string_view kBlanks = " \t\r\n";

/// Whether `text` is only blank lines, which a reply drops between its reasoning and its answer.
bool is_blank_lines(std::string_view text) {
  return text.empty() || (text.back() == '\n' && text.find_first_not_of(kBlanks) == text.npos);
}

}  // namespace

bool Constraint::is_needed(const SamplingParams& params) {
  return params.grammar || (params.reasoning && params.reasoning->budget) ||
         TokenBans::is_needed(params);
}

Constraint::Constraint(const Request& request, const Vocabulary& vocabulary)
    : request_(request),
      vocabulary_(vocabulary),
      bans_(request.params),
      stop_tokens_(vocabulary.end_tokens) {
  const SamplingParams& own = params();
  stop_tokens_.insert(stop_tokens_.end(), own.stop_token_ids.begin(), own.stop_token_ids.end());
  if (own.grammar) matcher_ = own.grammar->start();
  if (!own.reasoning) return;
  stage_ = own.reasoning->opener.empty() ? Stage::kReasoning : Stage::kUndecided;
  std::string& closer = tags_.emplace_back();
  for (const TokenId token : own.reasoning->closer) closer += vocabulary.texts[token];
  // Some tokenizers put a space before a text.
  if (closer.size() > 1 && closer.starts_with(' ')) closer.erase(0, 1);
  for (const TokenId token : own.reasoning->answer_openers) {
    tags_.push_back("\n" + vocabulary.texts[token]);
    if (own.grammar && !own.grammar->start()->accept(token)) false_openers_.push_back(token);
  }
  for (const std::string& tag : tags_) longest_tag_ = std::max(longest_tag_, tag.size());
}

bool Constraint::grammar_applies() const {
  return matcher_ && (stage_ != Stage::kReasoning || params().grammar_binds_reasoning);
}

void Constraint::take(TokenId token) {
  ++taken_;
  bans_.take(token);
  if (stage_ == Stage::kEnded) return;
  if (stage_ == Stage::kReasoning && recent_.ends_with('\n') &&
      is_listed(params().reasoning->answer_openers, token)) {
    stage_ = Stage::kAnswer;
  }
  if (grammar_applies()) feed_grammar(token);
  if (stage_ == Stage::kUndecided) {
    take_undecided(token);
  } else if (stage_ == Stage::kReasoning) {
    take_reasoning(token);
  }
}

void Constraint::feed_grammar(TokenId token) {
  if (off_grammar_) return;
  if (is_listed(vocabulary_.end_tokens, token) && matcher_->is_complete()) {
    stage_ = Stage::kEnded;
  } else {
    off_grammar_ = !matcher_->accept(token);
  }
}

void Constraint::take_undecided(TokenId token) {
  const std::vector<TokenId>& opener = params().reasoning->opener;
  if (token != opener[opened_]) {
    const bool leads = opened_ == 0 && std::ranges::binary_search(vocabulary_.blank_tokens, token);
    if (!leads) stage_ = Stage::kAnswer;
  } else if (++opened_ == opener.size()) {
    stage_ = Stage::kReasoning;
    if (matcher_ && !params().grammar_binds_reasoning) {
      matcher_ = params().grammar->start();
      off_grammar_ = false;
    }
  }
}

void Constraint::take_reasoning(TokenId token) {
  forced_ = forced_token() == token ? forced_ + 1 : 0;
  ++reasoned_;
  read_reasoning(vocabulary_.texts[token]);
}

void Constraint::read_reasoning(std::string_view text) {
  recent_ += text;
  for (size_t i = 0; i < tags_.size(); ++i) {
    const size_t found = recent_.find(tags_[i]);
    if (found == std::string::npos) continue;
    // Text of the answer that the grammar has not seen must fail the request rather than pass.
    const std::string answer = recent_.substr(found + (i == 0 ? tags_[i].size() : 1));
    if (!grammar_applies() && !is_blank_lines(answer)) off_grammar_ = true;
    stage_ = Stage::kAnswer;
    return;
  }
  if (recent_.size() > longest_tag_) recent_.erase(0, recent_.size() - longest_tag_);
}

/// The tokens that would end the reasoning and start the answer too, in a way that the grammar does
/// not allow or would not see. The vocabulary is searched only while a tag is partly spelled.
std::vector<TokenId> Constraint::tokens_that_evade_the_grammar() const {
  std::vector<TokenId> tokens;
  if (recent_.ends_with('\n')) tokens = false_openers_;
  for (size_t i = 0; i < tags_.size(); ++i) {
    const std::string_view tag = tags_[i];
    for (size_t spelled = i == 0 ? 1 : 2; spelled < tag.size(); ++spelled) {
      if (!recent_.ends_with(tag.substr(0, spelled))) continue;
      const std::string_view rest = tag.substr(spelled);
      for (TokenId token = 0; token < vocabulary_.size; ++token) {
        const std::string_view text = vocabulary_.texts[token];
        if (text.starts_with(rest) && (i > 0 || !is_blank_lines(text.substr(rest.size())))) {
          tokens.push_back(token);
        }
      }
    }
  }
  return tokens;
}

std::optional<TokenId> Constraint::forced_token() const {
  if (stage_ != Stage::kReasoning) return std::nullopt;
  const ReasoningPhase& phase = *params().reasoning;
  if (!phase.budget || reasoned_ < *phase.budget) return std::nullopt;
  return phase.forced_close.at(forced_);
}

Constraint::Verdict Constraint::fill(std::span<uint32_t> mask) {
  if (stage_ == Stage::kEnded) return allow_only(mask, vocabulary_.end_tokens);
  if (grammar_applies()) return fill_from_grammar(mask);
  if (const std::optional<TokenId> forced = forced_token()) return allow_only(mask, {&*forced, 1});
  std::vector<TokenId> banned = bans_.banned();
  if (stage_ == Stage::kReasoning && matcher_) {
    std::ranges::copy(tokens_that_evade_the_grammar(), std::back_inserter(banned));
  }
  if (banned.empty()) return Verdict::kFree;
  std::ranges::fill(mask, ~0u);
  narrow(mask, banned);
  return allows_any(mask) ? Verdict::kMasked : Verdict::kGrammarFailure;
}

Constraint::Verdict Constraint::fill_from_grammar(std::span<uint32_t> mask) {
  if (off_grammar_) {
    std::ranges::fill(mask, 0);
  } else {
    matcher_->fill(mask);
  }
  const bool complete = !off_grammar_ && matcher_->is_complete();
  set_tokens(mask, stop_tokens_, complete);
  if (stage_ == Stage::kUndecided && !params().grammar_binds_reasoning) {
    set_tokens(mask, {&params().reasoning->opener[opened_], 1}, true);
  }
  // A grammar that binds the reasoning outranks the budget.
  if (const std::optional<TokenId> forced = forced_token(); forced && allows(mask, *forced)) {
    return allow_only(mask, {&*forced, 1});
  }
  narrow(mask, bans_.banned());
  if (allows_any(mask)) return Verdict::kMasked;
  return complete ? allow_only(mask, stop_tokens_) : Verdict::kGrammarFailure;
}

void Constraint::narrow(std::span<uint32_t> mask, std::span<const TokenId> banned) const {
  set_tokens(mask, banned, false);
  if (vocabulary_.size % 32 != 0) mask.back() &= (1u << (vocabulary_.size % 32)) - 1;
  if (taken_ < params().min_tokens) set_tokens(mask, stop_tokens_, false);
  if (params().allowed_token_ids.empty()) return;
  std::vector<TokenId> left = params().allowed_token_ids;
  std::erase_if(left, [&](TokenId token) { return !allows(mask, token); });
  allow_only(mask, left);
}

}  // namespace foveal
