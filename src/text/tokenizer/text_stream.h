#pragma once

#include <string>

#include "text/tokenizer/tokenizer.h"

namespace foveal {

/// Turns a reply's tokens into text as they come, in whole characters only. The pieces join up to
/// the text that these tokens add to a prompt.
class TextStream {
 public:
  TextStream(const Tokenizer& tokenizer, bool skip_special_tokens);

  /// The text that `id` completes; perhaps none. A run of fallback bytes comes out when it ends,
  /// since one bad byte turns all of it into U+FFFD.
  std::string push(TokenId id);

  /// What is left at the end: an unfinished character becomes U+FFFD.
  std::string finish();

 private:
  const Tokenizer* tokenizer_;
  bool skip_special_tokens_;
  std::string pending_;
  bool in_fallback_run_ = false;
};

/// `bytes` with each maximal invalid sequence replaced by U+FFFD.
std::string to_valid_utf8(std::string_view bytes);

}  // namespace foveal
