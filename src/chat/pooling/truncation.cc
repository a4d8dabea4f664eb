#include "chat/pooling/truncation.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/utf8.h"
#include "chat/render/prompt_tokens.h"

namespace foveal {
namespace {

/// Shortens `part` to at most `most` tokens, and returns how many it has then.
int cut_part(const Tokenizer& tokenizer, Part& part, int most, bool keeps_start) {
  const std::vector<TokenId> ids =
      most == 0 ? std::vector<TokenId>()
                : tokenizer.encode(part_holding(tokenizer, part.content, most, keeps_start), false);
  if (most > 0 && std::ssize(ids) <= most) return static_cast<int>(ids.size());
  std::string text =
      tokenizer.decode(keeps_start ? std::span(ids).first(most) : std::span(ids).last(most), false);
  // The cut may fall inside a character.
  const size_t broken = utf8::kReplacement.size();
  if (keeps_start && text.ends_with(utf8::kReplacement)) text.resize(text.size() - broken);
  size_t start = 0;
  while (!keeps_start && std::string_view(text).substr(start).starts_with(utf8::kReplacement)) {
    start += broken;
  }
  part.owned = std::make_shared<const std::string>(text.substr(start));
  part.content = *part.owned;
  return most;
}

/// Shortens `parts` to at most `most` tokens in all, and returns how many they have then.
int cut_parts(const Tokenizer& tokenizer, std::vector<Part*> parts, int most, bool keeps_start) {
  if (!keeps_start) std::ranges::reverse(parts);
  int kept = 0;
  for (Part* part : parts) kept += cut_part(tokenizer, *part, most - kept, keeps_start);
  return kept;
}

}  // namespace

void keep_first_tokens(const Tokenizer& tokenizer, Message& message, int tokens) {
  std::vector<Part*> texts;
  for (Part& part : message.parts) {
    if (part.kind == Part::Kind::kText) texts.push_back(&part);
  }
  cut_parts(tokenizer, std::move(texts), tokens, true);
}

PartTruncation::PartTruncation(const Tokenizer& tokenizer, int tokens, bool keeps_start,
                               std::string field)
    : tokenizer_(&tokenizer),
      tokens_(tokens),
      keeps_start_(keeps_start),
      field_(std::move(field)) {}

void PartTruncation::cut_roughly(Conversation& conversation) const {
  // Each part is given two tokens less, since its ends may merge with its neighbours.
  int64_t fixed = 0;
  for (const Message& message : conversation.messages) {
    for (const Part& part : message.parts) {
      if (part.kind != Part::Kind::kText || part.may_be_cut) continue;
      const std::string_view text = part_holding(*tokenizer_, part.content, tokens_, true);
      fixed += std::max<int64_t>(std::ssize(tokenizer_->encode(text, false)) - 2, 0);
      if (fixed >= tokens_) throw too_few();
    }
  }
  cut_to(conversation, tokens_ - static_cast<int>(fixed));
}

void PartTruncation::cut_to_fit(Conversation& conversation,
                                const std::function<int()>& measure) const {
  int kept = cut_to(conversation, tokens_);
  for (int excess = 0; (excess = measure() - tokens_) > 0;) {
    if (excess >= kept) throw too_few();
    kept = cut_to(conversation, kept - excess);
  }
}

int PartTruncation::cut_to(Conversation& conversation, int tokens) const {
  std::vector<Part*> parts;
  for (Message& message : conversation.messages) {
    for (Part& part : message.parts) {
      if (part.may_be_cut) parts.push_back(&part);
    }
  }
  return cut_parts(*tokenizer_, std::move(parts), tokens, keeps_start_);
}

RequestError PartTruncation::too_few() const {
  return bad_value(field_,
                   "{} tokens leave no room for the text beside what is never cut: the model's own "
                   "prompt, the instruction, the query and any media; allow more, or shorten those",
                   tokens_);
}

}  // namespace foveal
