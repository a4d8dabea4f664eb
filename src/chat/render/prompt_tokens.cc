#include "chat/render/prompt_tokens.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"
#include "chat/render/placeholders.h"

namespace foveal {
namespace {

constexpr size_t kPieceBytes = size_t{64} << 10;
constexpr size_t kUsualBytesPerToken = 5;  // Prose has about 4.
constexpr size_t kSpareTokens = 1024;

bool starts_character(std::string_view text, size_t offset) {
  return offset == text.size() || !utf8::is_continuation(text[offset]);
}

/// How many tokens the tokenizer puts before a text, such as BOS, and how many after it.
std::pair<int, int> count_special_tokens(const Tokenizer& tokenizer) {
  const std::vector<TokenId> alone = tokenizer.encode("", true);
  const std::vector<TokenId> around_text = tokenizer.encode("a", true);
  const auto before =
      static_cast<int>(std::ranges::mismatch(alone, around_text).in1 - alone.begin());
  return {before, static_cast<int>(alone.size()) - before};
}

}  // namespace

/// Text is counted in pieces; each cut adds a token or two to the hundreds in a piece, which the
/// margin covers.
std::string_view part_holding(const Tokenizer& tokenizer, std::string_view text, size_t tokens,
                              bool from_start) {
  if (text.size() <= kPieceBytes + tokens * kUsualBytesPerToken) return text;
  size_t taken = 0;
  for (size_t counted = 0; taken < text.size() && counted <= tokens + tokens / 8 + kSpareTokens;) {
    size_t next = std::min(taken + kPieceBytes, text.size());
    while (next < text.size() && !starts_character(text, from_start ? next : text.size() - next)) {
      ++next;
    }
    const size_t offset = from_start ? taken : text.size() - next;
    counted += tokenizer.encode(text.substr(offset, next - taken), false).size();
    taken = next;
  }
  return text.substr(from_start ? 0 : text.size() - taken, taken);
}

void PromptTokenizer::refuse_if_hopeless(std::string_view text) const { worth_tokenizing(text); }

/// The part of `text` to tokenize: all of it, or as much as truncation could keep. Throws if it is
/// far too long and may not be truncated.
std::string_view PromptTokenizer::worth_tokenizing(std::string_view text) const {
  const bool truncates = limit_->truncate_to && *limit_->truncate_to <= limit_->max_tokens;
  const std::string_view part =
      part_holding(*tokenizer_, text, limit_->max_tokens, !truncates || request_->truncate_right);
  if (part.size() < text.size() && !truncates) {
    throw bad_value("", "the prompt's {} bytes are far more than {} tokens, but {}", text.size(),
                    limit_->max_tokens, limit_->reason);
  }
  return part;
}

void PromptTokenizer::check_media_rows(std::span<const MediaSite> sites) const {
  int64_t rows = 0;
  for (const MediaSite& site : sites) rows += site.item->plan.rows();
  if (rows > limit_->max_tokens) {
    throw bad_value(
        "", "the images and videos alone need {} tokens (a lower max_pixels shrinks them), but {}",
        rows, limit_->reason);
  }
}

PreparedPrompt PromptTokenizer::prepare(std::string_view text,
                                        std::span<const MediaSite> sites) const {
  check_media_rows(sites);
  const std::string_view part = worth_tokenizing(text);
  if (part.size() < text.size() && !sites.empty()) {
    throw bad_value(request_->truncate_field, "cannot cut a prompt that holds media");
  }
  return finish(build_prompt(*tokenizer_, part, sites, request_->add_special_tokens), text);
}

PreparedPrompt PromptTokenizer::prepare(std::vector<TokenId> tokens,
                                        std::span<const MediaSite> sites) const {
  if (sites.empty()) return finish({.tokens = std::move(tokens)}, std::nullopt);
  check_media_rows(sites);
  return finish(expand_placeholders(*tokenizer_, tokens, sites), std::nullopt);
}

PreparedPrompt PromptTokenizer::finish(Prompt prompt, std::optional<std::string_view> text) const {
  const bool counts_added =
      text && request_->add_special_tokens && (limit_->truncate_to || request_->keep_text);
  auto [before, after] = counts_added ? count_special_tokens(*tokenizer_) : std::pair(0, 0);
  if (const int excess = prompt.size() - limit_->truncate_to.value_or(prompt.size()); excess > 0) {
    if (!prompt.spans.empty()) {
      throw bad_value(request_->truncate_field, "cannot cut a prompt that holds media");
    }
    // As in vLLM, the special tokens that the tokenizer added stay, if they fit.
    if (before + after > prompt.size() - excess) before = after = 0;
    const auto first = request_->truncate_right ? prompt.tokens.end() - after - excess
                                                : prompt.tokens.begin() + before;
    prompt.tokens.erase(first, first + excess);
    prompt.positions.clear();
    prompt.stable_tokens = 0;
    text.reset();
  }
  if (prompt.size() > limit_->max_tokens) {
    throw bad_value("", "the prompt has {} tokens, but {}", prompt.size(), limit_->reason);
  }
  prompt.cache_salt = request_->cache_salt;

  PreparedPrompt prepared;
  if (request_->keep_text) {
    const std::vector<TokenId> own(prompt.tokens.begin() + before, prompt.tokens.end() - after);
    prepared.text = text ? std::string(*text) : tokenizer_->decode(own, false);
    prepared.added_before = before;
    prepared.added_after = after;
  }
  prepared.prompt = std::make_shared<const Prompt>(std::move(prompt));
  return prepared;
}

}  // namespace foveal
