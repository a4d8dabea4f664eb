#include "text/tokenizer/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/utf8.h"

namespace foveal::unicode {
namespace {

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
  for (const int32_t code : codes) utf8::append(text, code);
  codes.clear();
}

}  // namespace

size_t leading_space(std::string_view text) {
  size_t size = 0;
  while (size < text.size()) {
    const utf8::Character next = utf8::first_character(text.substr(size));
    if (!is_space(next.code)) break;
    size += next.size;
  }
  return size;
}

size_t trailing_space(std::string_view text) {
  size_t size = 0;
  while (size < text.size()) {
    const utf8::Character next = utf8::last_character(text.substr(0, text.size() - size));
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
    const utf8::Character next = utf8::first_character(text);
    // An ASCII character changes only when a mark follows it.
    const bool stays = next.size == 1 ? text.size() == 1 || static_cast<uint8_t>(text[1]) < 0x80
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
    const utf8::Character next = utf8::first_character(text);
    utf8::append(lower, utf8proc_tolower(next.code));
    if (next.code == kDottedCapitalI) utf8::append(lower, 0x307);
    text.remove_prefix(next.size);
  }
  return lower;
}

}  // namespace foveal::unicode
