#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace foveal::unicode {

inline constexpr std::string_view kReplacement = "\xef\xbf\xbd";

struct Character {
  char32_t code;
  size_t size;  // In bytes.
};

/// The length of the longest prefix of `bytes` that is valid UTF-8.
size_t valid_prefix(std::string_view bytes);

/// The length of the malformed or unfinished character that `bytes` starts with.
size_t invalid_prefix(std::string_view bytes);

/// How many bytes at the end start a character that further bytes could complete.
size_t unfinished_suffix(std::string_view bytes);

void append(std::string& text, char32_t code);

// The rest take valid UTF-8.

Character first_character(std::string_view text);
Character last_character(std::string_view text);

/// The bytes of white space at either end.
size_t leading_space(std::string_view text);
size_t trailing_space(std::string_view text);

enum class Form { kNfc, kNfd, kNfkc, kNfkd };

std::string normalize(std::string_view text, Form form);

/// Each character's lower case, whatever its neighbours.
std::string lowercase(std::string_view text);

}  // namespace foveal::unicode
