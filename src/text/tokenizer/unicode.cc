#include "text/tokenizer/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>
#include <vector>

namespace foveal::unicode {
namespace {

constexpr bool is_continuation(char byte) { return (byte & 0xc0) == 0x80; }

/// The size of the character that `lead` starts, or 0 if it starts none.
constexpr size_t size_from_lead(uint8_t lead) {
  if (lead < 0x80) return 1;
  if (lead < 0xc2 || lead > 0xf4) return 0;
  return lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
}

/// How many of the first bytes fit one character.
size_t fitting_bytes(std::string_view bytes) {
  const auto lead = static_cast<uint8_t>(bytes[0]);
  const size_t size = std::min(size_from_lead(lead), bytes.size());
  if (size < 2) return size;
  // The second byte rules out overlong forms, surrogates and codes past U+10FFFF.
  const auto second = static_cast<uint8_t>(bytes[1]);
  const uint8_t lowest = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  const uint8_t highest = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  if (second < lowest || second > highest) return 1;
  size_t fitting = 2;
  while (fitting < size && is_continuation(bytes[fitting])) ++fitting;
  return fitting;
}

constexpr bool is_space(char32_t code) {
  return (code >= 0x09 && code <= 0x0d) || code == 0x20 || code == 0x85 || code == 0xa0 ||
         code == 0x1680 || (code >= 0x2000 && code <= 0x200a) || code == 0x2028 || code == 0x2029 ||
         code == 0x202f || code == 0x205f || code == 0x3000;
}

/// The tokenizers library normalizes by Unicode 9, so it leaves alone the characters added since.
/// These ranges hold all of them that utf8proc would move or change, and no older character.
bool is_newer_than_unicode_9(char32_t code) {
  static constexpr std::pair<char32_t, char32_t> kRanges[] = {
      {0x7fd, 0x7fd},     {0x897, 0x89f},     {0x8ca, 0x8d3},     {0x9fe, 0x9fe},
      {0xc3c, 0xc3c},     {0xd3b, 0xd3c},     {0xeba, 0xeba},     {0x1715, 0x1715},
      {0x1abf, 0x1aff},   {0x1df6, 0x1dfa},   {0x32ff, 0x32ff},   {0xa7f1, 0xa7f4},
      {0xa82c, 0xa82c},   {0xab69, 0xab69},   {0x105c0, 0x105ff}, {0x10780, 0x107bf},
      {0x10d00, 0x10d8f}, {0x10e80, 0x10fff}, {0x11070, 0x11070}, {0x1133b, 0x1133b},
      {0x11380, 0x113ff}, {0x1145e, 0x1145e}, {0x11800, 0x1184f}, {0x11900, 0x11aaf},
      {0x11d00, 0x11fff}, {0x16100, 0x1613f}, {0x16d40, 0x16d7f}, {0x16ff0, 0x16ff1},
      {0x1ccd6, 0x1ccf9}, {0x1e030, 0x1e7ff}, {0x1f16c, 0x1f16c}, {0x1fbf0, 0x1fbf9}};
  const auto* range = std::ranges::lower_bound(kRanges, code, {}, [](auto r) { return r.second; });
  return range != std::end(kRanges) && range->first <= code;
}

int combining_class(int32_t code) { return utf8proc_get_property(code)->combining_class; }

/// utf8proc's own ordering is a bubble sort, which a long run of marks makes quadratic.
void order_marks(std::vector<int32_t>& codes) {
  const auto is_mark = [](int32_t code) { return combining_class(code) != 0; };
  for (auto first = codes.begin(); first != codes.end();) {
    first = std::find_if(first, codes.end(), is_mark);
    const auto last = std::find_if_not(first, codes.end(), is_mark);
    if (last - first > 1) {
      std::stable_sort(first, last, [](int32_t left, int32_t right) {
        return combining_class(left) < combining_class(right);
      });
    }
    first = last;
  }
}

void decompose(char32_t code, Form form, std::vector<int32_t>& codes) {
  const bool compatible = form == Form::kNfkc || form == Form::kNfkd;
  // NOLINTNEXTLINE(bugprone-suspicious-enum-usage): the options are bit flags.
  const auto options = utf8proc_option_t(UTF8PROC_DECOMPOSE | (compatible ? UTF8PROC_COMPAT : 0));
  std::array<int32_t, 18> parts{};  // U+FDFA has the longest decomposition.
  const auto count = utf8proc_decompose_char(code, parts.data(), parts.size(), options, nullptr);
  codes.insert(codes.end(), parts.begin(), parts.begin() + count);
}

/// Moves decomposed `codes` to the end of `text`.
void flush(std::vector<int32_t>& codes, Form form, std::string& text) {
  order_marks(codes);
  if (form == Form::kNfc || form == Form::kNfkc) {
    codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes),
                                          utf8proc_option_t(UTF8PROC_COMPOSE | UTF8PROC_STABLE)));
  }
  for (const int32_t code : codes) append(text, code);
  codes.clear();
}

}  // namespace

size_t valid_prefix(std::string_view bytes) {
  size_t at = 0;
  while (at < bytes.size()) {
    const size_t size = size_from_lead(bytes[at]);
    if (size == 0 || (size > 1 && fitting_bytes(bytes.substr(at)) < size)) break;
    at += size;
  }
  return at;
}

size_t invalid_prefix(std::string_view bytes) { return std::max<size_t>(fitting_bytes(bytes), 1); }

size_t unfinished_suffix(std::string_view bytes) {
  for (size_t size = 1; size <= std::min<size_t>(bytes.size(), 3); ++size) {
    const std::string_view tail = bytes.substr(bytes.size() - size);
    if (size < size_from_lead(tail[0]) && fitting_bytes(tail) == size) return size;
  }
  return 0;
}

void append(std::string& text, char32_t code) {
  std::array<uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(code, bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), size);
}

Character first_character(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  const size_t size = size_from_lead(lead);
  char32_t code = size == 1 ? lead : lead & (0x7f >> size);
  for (size_t i = 1; i < size; ++i) code = (code << 6) | (text[i] & 0x3f);
  return {code, size};
}

Character last_character(std::string_view text) {
  size_t start = text.size() - 1;
  while (is_continuation(text[start])) --start;
  return first_character(text.substr(start));
}

size_t leading_space(std::string_view text) {
  size_t size = 0;
  while (size < text.size()) {
    const Character next = first_character(text.substr(size));
    if (!is_space(next.code)) break;
    size += next.size;
  }
  return size;
}

size_t trailing_space(std::string_view text) {
  size_t size = 0;
  while (size < text.size()) {
    const Character next = last_character(text.substr(0, text.size() - size));
    if (!is_space(next.code)) break;
    size += next.size;
  }
  return size;
}

std::string normalize(std::string_view text, Form form) {
  std::string normalized;
  normalized.reserve(text.size());
  std::vector<int32_t> codes;
  while (!text.empty()) {
    const Character next = first_character(text);
    // An ASCII character changes only when a mark follows it.
    const bool stays = next.size == 1 ? text.size() == 1 || size_from_lead(text[1]) == 1
                                      : is_newer_than_unicode_9(next.code);
    if (stays) {
      if (!codes.empty()) flush(codes, form, normalized);
      normalized.append(text, 0, next.size);
    } else {
      decompose(next.code, form, codes);
    }
    text.remove_prefix(next.size);
  }
  flush(codes, form, normalized);
  return normalized;
}

std::string lowercase(std::string_view text) {
  constexpr char32_t kDottedCapitalI = 0x130;  // The one letter whose lower case is two characters.
  std::string lower;
  lower.reserve(text.size());
  while (!text.empty()) {
    const Character next = first_character(text);
    append(lower, utf8proc_tolower(next.code));
    if (next.code == kDottedCapitalI) append(lower, 0x307);
    text.remove_prefix(next.size);
  }
  return lower;
}

}  // namespace foveal::unicode
