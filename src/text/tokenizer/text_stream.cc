#include "text/tokenizer/text_stream.h"

#include <utility>

#include "base/utf8.h"

namespace foveal {

TextStream::TextStream(const Tokenizer& tokenizer, bool skip_special_tokens)
    : tokenizer_(&tokenizer), skip_special_tokens_(skip_special_tokens) {}

std::string TextStream::push(TokenId id) {
  if (tokenizer_->spelling(id).empty() || (skip_special_tokens_ && tokenizer_->is_special(id))) {
    return {};
  }
  const bool is_fallback = tokenizer_->is_fallback_byte(id);
  std::string text = is_fallback == in_fallback_run_ ? std::string() : finish();
  in_fallback_run_ = is_fallback;
  pending_ += tokenizer_->bytes(id);
  if (is_fallback) return text;

  const size_t settled = pending_.size() - utf8::unfinished_suffix(pending_);
  text += to_valid_utf8(std::string_view(pending_).substr(0, settled));
  pending_.erase(0, settled);
  return text;
}

std::string TextStream::finish() {
  const std::string bytes = std::exchange(pending_, {});
  if (!in_fallback_run_ || utf8::is_valid(bytes)) return to_valid_utf8(bytes);
  std::string text;
  for (size_t i = 0; i < bytes.size(); ++i) text += utf8::kReplacement;
  return text;
}

std::string to_valid_utf8(std::string_view bytes) {
  std::string text;
  while (true) {
    const size_t valid = utf8::valid_prefix(bytes);
    text.append(bytes, 0, valid);
    bytes.remove_prefix(valid);
    if (bytes.empty()) return text;
    text += utf8::kReplacement;
    bytes.remove_prefix(utf8::invalid_prefix(bytes));
  }
}

}  // namespace foveal
