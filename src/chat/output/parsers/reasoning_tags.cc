#include "chat/output/parsers/reasoning_tags.h"

#include <utility>

#include "chat/output/parsers/marker_scanner.h"
#include "chat/output/parsers/parser_names.h"

namespace foveal {

std::optional<ReasoningTags> ReasoningTags::from(const OutputOptions& options,
                                                 const Tokenizer& tokenizer) {
  const marker::ThinkingTags usual = options.reasoning_parser.empty()
                                         ? marker::ThinkingTags()
                                         : reasoning_format_named(options.reasoning_parser).tags;
  std::string start = options.reasoning_start_str.value_or("");
  std::string end = options.reasoning_end_str.value_or("");
  if (options.reasoning_parser.empty()) {
    if (start.empty() && end.empty()) return std::nullopt;
    if (start.empty() || end.empty()) {
      throw LoadError(
          "--reasoning-config: give both reasoning_start_str and reasoning_end_str, or a "
          "--reasoning-parser that supplies them");
    }
    if (start != usual.opener || end.find(usual.closer) == std::string::npos) {
      return ReasoningTags(tokenizer, std::move(start), std::move(end), "", usual.call);
    }
  }

  if (!start.empty() && start.find(usual.opener) == std::string::npos) {
    throw LoadError("--reasoning-config: the {} parser needs {} in reasoning_start_str, not {}",
                    options.reasoning_parser, usual.opener, quote(start));
  }
  const size_t closer = end.empty() ? 0 : end.find(usual.closer);
  if (closer == std::string::npos ||
      end.find_first_not_of(kWhiteSpace, closer + usual.closer.size()) != std::string::npos) {
    throw LoadError("--reasoning-config: reasoning_end_str must end with {}, unlike {}",
                    usual.closer, quote(end));
  }
  ReasoningTags tags(tokenizer, std::string(usual.opener), std::string(usual.closer),
                     end.substr(0, closer), usual.call);
  tags.has_parser_ = !options.reasoning_parser.empty();
  return tags;
}

ReasoningTags::ReasoningTags(const Tokenizer& tokenizer, std::string opener, std::string closer,
                             const std::string& last_words, std::string_view call_tag)
    : tokenizer_(&tokenizer),
      opener_(std::move(opener)),
      closer_(std::move(closer)),
      tokens_{.opener = tokenizer.encode(opener_, false),
              .closer = tokenizer.encode(closer_, false),
              .forced_close = tokenizer.encode(last_words, false)} {
  tokens_.forced_close.insert(tokens_.forced_close.end(), tokens_.closer.begin(),
                              tokens_.closer.end());
  if (const auto call = tokenizer.find(call_tag)) tokens_.answer_openers = {*call};
}

ReasoningStart ReasoningTags::start_after(std::span<const TokenId> prompt) const {
  // A turn starts after a special token, such as the one that precedes its role.
  size_t start = prompt.size();
  for (; start > 0; --start) {
    if (!tokenizer_->is_special(prompt[start - 1])) continue;
    const std::string_view spelling = tokenizer_->spelling(prompt[start - 1]);
    if (spelling != opener_ && spelling != closer_) break;
  }
  const std::string turn = tokenizer_->decode(prompt.subspan(start), false);
  const size_t opened = turn.rfind(opener_);
  const size_t closed = turn.rfind(closer_);
  if (closed != std::string::npos && (opened == std::string::npos || closed >= opened)) {
    return ReasoningStart::kClosed;
  }
  return opened == std::string::npos ? ReasoningStart::kUnopened : ReasoningStart::kOpen;
}

ReasoningPhase ReasoningTags::phase(bool opened, bool call_ends_reasoning) const {
  ReasoningPhase phase = tokens_;
  if (opened) phase.opener.clear();
  if (!call_ends_reasoning) phase.answer_openers.clear();
  return phase;
}

}  // namespace foveal
