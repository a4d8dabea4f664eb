#include "base/utf8.h"

#include <simdutf.h>
#include <utf8proc.h>

#include <array>
#include <cstdint>

namespace foveal::utf8 {
namespace {

/// Whether more bytes could make one character of `bytes`. Every lead byte accepts the lowest or
/// the highest continuation byte after it, so only those two are tried.
bool is_unfinished(std::string_view bytes) {
  const auto is_completed_by = [&](char filler) {
    std::array<char, 4> whole = {filler, filler, filler, filler};
    bytes.copy(whole.data(), whole.size());
    return first_character({whole.data(), whole.size()}).size > bytes.size();
  };
  return is_completed_by('\x80') || is_completed_by('\xbf');
}

}  // namespace

size_t valid_prefix(std::string_view bytes) {
  return simdutf::validate_utf8_with_errors(bytes.data(), bytes.size()).count;
}

size_t invalid_prefix(std::string_view bytes) {
  size_t size = 1;
  while (size < bytes.size() && is_unfinished(bytes.substr(0, size + 1))) ++size;
  return size;
}

size_t unfinished_suffix(std::string_view bytes) {
  const size_t size = bytes.size() - simdutf::trim_partial_utf8(bytes.data(), bytes.size());
  return size > 0 && is_unfinished(bytes.substr(bytes.size() - size)) ? size : 0;
}

size_t count_characters(std::string_view text) {
  return simdutf::count_utf8(text.data(), text.size());
}

Character first_character(std::string_view text) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  if (bytes[0] < 0x80) return {bytes[0], 1};  // Spares the tokenizer's loops a library call.
  int32_t code = 0;
  const ptrdiff_t size = utf8proc_iterate(bytes, std::ssize(text), &code);
  if (size < 0) return {U'\ufffd', 1};
  return {static_cast<char32_t>(code), static_cast<size_t>(size)};
}

Character last_character(std::string_view text) {
  size_t start = text.size() - 1;
  while (start > 0 && is_continuation(text[start])) --start;
  return first_character(text.substr(start));
}

void append(std::string& text, char32_t code) {
  std::array<uint8_t, 4> bytes{};
  const ptrdiff_t size = utf8proc_encode_char(static_cast<int32_t>(code), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), size);
}

}  // namespace foveal::utf8
