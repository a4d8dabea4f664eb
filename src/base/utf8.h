#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// UTF-8: whole texts go through simdutf, and single characters through utf8proc.
namespace foveal::utf8 {

inline constexpr std::string_view kReplacement = "\xef\xbf\xbd";  // U+FFFD
inline constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

constexpr bool is_continuation(char byte) { return (byte & 0xc0) == 0x80; }

/// The length of the longest prefix of `bytes` that is valid UTF-8.
size_t valid_prefix(std::string_view bytes);

inline bool is_valid(std::string_view bytes) { return valid_prefix(bytes) == bytes.size(); }

/// The length of the malformed or unfinished character that `bytes` starts with.
size_t invalid_prefix(std::string_view bytes);

/// How many bytes at the end start a character that further bytes could complete.
size_t unfinished_suffix(std::string_view bytes);

/// The number of code points in valid UTF-8.
size_t count_characters(std::string_view text);

struct Character {
  char32_t code;
  size_t size;  // In bytes.
};

/// The character at either end of a text that is not empty; U+FFFD, of size 1, if it is malformed.
Character first_character(std::string_view text);
Character last_character(std::string_view text);

void append(std::string& text, char32_t code);

}  // namespace foveal::utf8
