#include "text/tokenizer/decoder.h"

#include <charconv>
#include <cstdint>

#include "text/tokenizer/pipeline.h"

namespace foveal {

std::string TokenDecoder::bytes_of(std::string_view spelling, bool is_first_token) const {
  if (const auto byte = fallback_byte(spelling)) return {*byte};
  std::string text(spelling);
  for (const Replacement& step : replacements) {
    text =
        step.pattern.replace_all(text, is_first_token ? step.content_in_first_token : step.content);
  }
  return byte_level ? pipeline::read_spelled_bytes(text) : text;
}

std::optional<char> TokenDecoder::fallback_byte(std::string_view spelling) const {
  if (!byte_fallback || spelling.size() != 6 || !spelling.starts_with("<0x") ||
      !spelling.ends_with('>')) {
    return std::nullopt;
  }
  uint8_t byte = 0;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5])
    return std::nullopt;
  return static_cast<char>(byte);
}

void TokenDecoder::strip_start(std::string& text) const {
  size_t size = 0;
  for (size_t i = 0; i < strip_count && std::string_view(text).substr(size).starts_with(stripped);
       ++i) {
    size += stripped.size();
  }
  text.erase(0, size);
}

}  // namespace foveal
