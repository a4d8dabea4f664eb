#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/pattern.h"

namespace foveal {

/// The decoders of `tokenizer.json`, reduced to what each token adds to a text, so that a reply can
/// be decoded a token at a time. The members apply in order.
struct TokenDecoder {
  struct Replacement {
    Pattern pattern;
    std::string content;
    std::string content_in_first_token;
  };

  std::vector<Replacement> replacements;
  bool byte_level = false;
  bool byte_fallback = false;
  std::string stripped;    // A character that is taken off the start of the whole text,
  size_t strip_count = 0;  // at most this many times.

  std::string bytes_of(std::string_view spelling, bool is_first_token) const;

  /// The byte that a token such as `<0xE2>` stands for.
  std::optional<char> fallback_byte(std::string_view spelling) const;

  void strip_start(std::string& text) const;
};

}  // namespace foveal
