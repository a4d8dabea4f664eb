#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

// Python's view of UTF-8 text: a sequence of code points. Nothing here needs an Arena.
namespace foveal::jinja {

inline constexpr size_t kNotFound = std::string_view::npos;

/// The bytes of the first or last character of a text that is not empty.
std::string_view first_character(std::string_view text);
std::string_view last_character(std::string_view text);

/// Removes the first character of `text` and returns its code point; U+FFFD if it is malformed.
char32_t take_code_point(std::string_view& text);

bool is_space(char32_t code);
bool is_printable(char32_t code);
bool is_letter(char32_t code);
bool is_digit(char32_t code);
bool is_number(char32_t code);
bool is_upper(char32_t code);
bool is_lower(char32_t code);

/// `str.lstrip`, `rstrip` and `strip`: of white space, or of the given characters.
std::string_view strip_left(std::string_view text, std::optional<std::string_view> characters = {});
std::string_view strip_right(std::string_view text,
                             std::optional<std::string_view> characters = {});
std::string_view strip(std::string_view text, std::optional<std::string_view> characters = {});

/// `string_view::find` in linear time.
size_t find_text(std::string_view text, std::string_view wanted, size_t from = 0);

std::string to_upper(std::string_view text);
std::string to_lower(std::string_view text);
std::string capitalize(std::string_view text);
std::string to_title(std::string_view text);

}  // namespace foveal::jinja
