#include "text/tokenizer/added_tokens.h"

#include "base/utf8.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/unicode.h"

namespace foveal {
namespace {

bool touches_word(std::string_view before, std::string_view after) {
  static const Pattern word =
      Pattern::regex(R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}])");
  std::string neighbours;
  if (!before.empty()) utf8::append(neighbours, utf8::last_character(before).code);
  if (!after.empty()) utf8::append(neighbours, utf8::first_character(after).code);
  return word.occurs_in(neighbours);
}

}  // namespace

void AddedTokenFinder::add(const AddedToken& token, TokenId id) {
  uint32_t node = 0;
  for (const char byte : token.content) {
    size_t edge = nodes_[node].labels.find(byte);
    if (edge == std::string::npos) {
      edge = nodes_[node].labels.size();
      nodes_[node].labels += byte;
      nodes_[node].children.push_back(nodes_.size());
      nodes_.emplace_back();
    }
    node = nodes_[node].children[edge];
  }
  if (nodes_[node].target) return;
  nodes_[node].target = targets_.size();
  targets_.push_back({token, id});
}

const AddedTokenFinder::Target* AddedTokenFinder::longest_at_start(std::string_view text) const {
  const Target* longest = nullptr;
  const Node* node = nodes_.data();
  for (const char byte : text) {
    const size_t edge = node->labels.find(byte);
    if (edge == std::string::npos) break;
    node = &nodes_[node->children[edge]];
    if (node->target) longest = &targets_[*node->target];
  }
  return longest;
}

void AddedTokenFinder::split(pipeline::Piece piece, const pipeline::Sink& on_text,
                             const std::function<void(TokenId)>& on_token) const {
  const std::string_view text = piece.text;
  size_t handed_on = 0;
  size_t space_end = 0;  // Remembered, so that a run of white space is scanned only once.
  for (size_t at = 0; at < text.size();) {
    const Target* target = longest_at_start(text.substr(at));
    if (target == nullptr) {
      ++at;
      continue;
    }
    const AddedToken& token = target->token;
    size_t begin = at;
    at += token.content.size();
    if (token.single_word && touches_word(text.substr(0, begin), text.substr(at))) continue;

    if (token.strips_left && begin > handed_on) {
      begin -= unicode::trailing_space(text.substr(handed_on, begin - handed_on));
    }
    if (token.strips_right && space_end < at) {
      space_end = at + unicode::leading_space(text.substr(at));
    }
    if (begin > handed_on) on_text(piece.slice(handed_on, begin));
    on_token(target->id);
    handed_on = token.strips_right ? space_end : at;
  }
  if (handed_on < text.size()) on_text(piece.slice(handed_on, text.size()));
}

}  // namespace foveal
