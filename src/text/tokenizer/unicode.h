#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// What the tokenizers library does to characters. Every function takes valid UTF-8.
namespace foveal::unicode {

/// The bytes of white space at either end.
size_t leading_space(std::string_view text);
size_t trailing_space(std::string_view text);

enum class Form { kNfc, kNfd, kNfkc, kNfkd };

std::string normalize(std::string_view text, Form form);

/// Each character's lower case, whatever its neighbours.
std::string lowercase(std::string_view text);

}  // namespace foveal::unicode
