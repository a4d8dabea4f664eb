#include "text/grammar/closing_tag.h"

#include <algorithm>
#include <utility>

namespace foveal {
namespace {

constexpr char kMark = '\x01';
constexpr std::string_view kMarkInLiteral = R"(" "\x01"? ")";
constexpr std::string_view kAnyCharacter = R"([\0-\U0010ffff])";

/// The length of the literal or the class that `text` starts with.
size_t enclosed_size(std::string_view text, char closer) {
  size_t end = 1;
  while (end < text.size() && text[end] != closer) end += text[end] == '\\' ? 2 : 1;
  return std::min(end + 1, text.size());
}

void append_literal_with_marks(std::string_view literal, std::string& out) {
  for (size_t at = 0; (at = literal.find(ClosingTag::kText)) != std::string_view::npos;) {
    out.append(literal.substr(0, at + ClosingTag::kText.size())).append(kMarkInLiteral);
    literal.remove_prefix(at + ClosingTag::kText.size());
  }
  out += literal;
}

}  // namespace

std::string ClosingTag::with_marks(std::string_view ebnf) {
  std::string out;
  while (!ebnf.empty()) {
    size_t size = 1;
    if (ebnf.starts_with("\n ")) {  // An argument of TagDispatch.
      size = std::min(ebnf.find('\n', 1), ebnf.size());
    } else if (ebnf.front() == '"' || ebnf.front() == '[') {
      size = enclosed_size(ebnf, ebnf.front() == '"' ? '"' : ']');
    }
    const std::string_view piece = ebnf.substr(0, size);
    ebnf.remove_prefix(size);
    if (piece.front() == '"' && !out.ends_with("Regex(")) {
      append_literal_with_marks(piece, out);
    } else if (piece == kAnyCharacter) {
      out += R"([^\x01])";
    } else if (piece.starts_with("[^")) {
      out.append(piece.substr(0, size - 1)).append(R"(\x01])");
    } else {
      out += piece;
    }
  }
  return out;
}

bool ClosingTag::has_marks(std::string_view ebnf) {
  return ebnf.find(std::string(kText).append(kMarkInLiteral)) != std::string_view::npos;
}

ClosingTag::ClosingTag(std::vector<std::string> texts) : texts_(std::move(texts)) {
  for (TokenId token = 0; token < std::ssize(texts_); ++token) {
    if (texts_[token].find(kMark) != std::string::npos) marked_.push_back(token);
    if (texts_[token].find(kText.back()) == std::string::npos) continue;
    for (size_t before = 0; before < kText.size(); ++before) {
      if (size_t matched = before; !read(token, matched).empty()) {
        completing_[before].push_back(token);
      }
    }
  }
}

std::string ClosingTag::read(TokenId token, size_t& matched) const {
  if (token < 0 || token >= std::ssize(texts_)) return {};
  std::string text;
  for (const char byte : texts_[token]) {
    text += byte;
    // The tag's first byte occurs nowhere else in it.
    matched = byte == kText[matched] ? matched + 1 : byte == kText.front();
    if (matched < kText.size()) continue;
    text += kMark;
    matched = 0;
  }
  return text.size() > texts_[token].size() ? text : std::string();
}

}  // namespace foveal
