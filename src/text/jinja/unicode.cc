#include "text/jinja/unicode.h"

#include <utf8proc.h>

#include <array>
#include <cstring>

#include "base/utf8.h"

namespace foveal::jinja {
namespace {

bool in_categories(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int>(code));
  return category >= first && category <= last;
}

bool is_cased(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT);
}

bool is_stripped(std::string_view character, std::optional<std::string_view> characters) {
  return characters ? characters->find(character) != std::string_view::npos
                    : is_space(take_code_point(character));
}

// Letters such as the sharp s and the ligatures have no capital but that of their case folding.
void append_capital(std::string& text, char32_t code, bool title) {
  std::array<utf8proc_int32_t, 4> letters{static_cast<int>(code)};
  ptrdiff_t count = 1;
  if (is_lower(code)) {
    std::array<utf8proc_int32_t, 4> folded{};
    const ptrdiff_t size = utf8proc_decompose_char(letters[0], folded.data(), folded.size(),
                                                   UTF8PROC_CASEFOLD, nullptr);
    if (size > 1) {
      letters = folded;
      count = size;
    }
  }
  utf8::append(text, title ? utf8proc_totitle(letters[0]) : utf8proc_toupper(letters[0]));
  for (ptrdiff_t i = 1; i < count; ++i) {
    utf8::append(text, title ? letters[i] : utf8proc_toupper(letters[i]));
  }
}

void append_small(std::string& text, char32_t code, bool after_cased, std::string_view rest) {
  if (code == U'\u0130') {
    text += "i\u0307";
  } else if (code == U'\u03a3' && after_cased &&
             (rest.empty() || !is_cased(take_code_point(rest)))) {
    text += "\u03c2";  // The final sigma.
  } else {
    utf8::append(text, utf8proc_tolower(static_cast<int>(code)));
  }
}

enum class Capitals { kNone, kFirstLetter, kEachWord };

std::string lower_except(Capitals capitals, std::string_view text) {
  std::string result;
  bool after_cased = false;
  while (!text.empty()) {
    const char32_t code = take_code_point(text);
    if ((capitals == Capitals::kFirstLetter && result.empty()) ||
        (capitals == Capitals::kEachWord && !after_cased)) {
      append_capital(result, code, true);
    } else {
      append_small(result, code, after_cased, text);
    }
    after_cased = is_cased(code);
  }
  return result;
}

}  // namespace

std::string_view first_character(std::string_view text) {
  size_t size = 1;
  while (size < text.size() && utf8::is_continuation(text[size])) ++size;
  return text.substr(0, size);
}

std::string_view last_character(std::string_view text) {
  size_t start = text.size() - 1;
  while (start > 0 && utf8::is_continuation(text[start])) --start;
  return text.substr(start);
}

char32_t take_code_point(std::string_view& text) {
  const std::string_view character = first_character(text);
  text.remove_prefix(character.size());
  return utf8::first_character(character).code;
}

bool is_space(char32_t code) {
  if (code < 0x80) return (code >= 0x09 && code <= 0x0d) || (code >= 0x1c && code <= 0x20);
  return code == 0x85 || in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_printable(char32_t code) {
  return code == ' ' || in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

bool is_letter(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool is_digit(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_ND);
}

bool is_number(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_upper(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LU);
}

bool is_lower(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_LL, UTF8PROC_CATEGORY_LL);
}

std::string_view strip_left(std::string_view text, std::optional<std::string_view> characters) {
  while (!text.empty() && is_stripped(first_character(text), characters)) {
    text.remove_prefix(first_character(text).size());
  }
  return text;
}

std::string_view strip_right(std::string_view text, std::optional<std::string_view> characters) {
  while (!text.empty() && is_stripped(last_character(text), characters)) {
    text.remove_suffix(last_character(text).size());
  }
  return text;
}

std::string_view strip(std::string_view text, std::optional<std::string_view> characters) {
  return strip_right(strip_left(text, characters), characters);
}

size_t find_text(std::string_view text, std::string_view wanted, size_t from) {
  if (from > text.size() || wanted.size() > text.size() - from) return std::string_view::npos;
  if (wanted.empty()) return from;
  const void* found = memmem(text.data() + from, text.size() - from, wanted.data(), wanted.size());
  return found ? static_cast<const char*>(found) - text.data() : std::string_view::npos;
}

std::string to_upper(std::string_view text) {
  std::string result;
  while (!text.empty()) append_capital(result, take_code_point(text), false);
  return result;
}

std::string to_lower(std::string_view text) { return lower_except(Capitals::kNone, text); }
std::string capitalize(std::string_view text) { return lower_except(Capitals::kFirstLetter, text); }
std::string to_title(std::string_view text) { return lower_except(Capitals::kEachWord, text); }

}  // namespace foveal::jinja
