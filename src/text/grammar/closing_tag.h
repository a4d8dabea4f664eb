#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/types.h"

namespace foveal {

/// Makes `</parameter>` end a value in Qwen's XML calls. To xgrammar, a string with a length or a
/// pattern may run on through that tag, while the reply's parser ends it there. So the grammar is
/// given a mark that may follow the tag and that no string holds, and the matcher is fed one after
/// every such tag. The model never writes the mark.
class ClosingTag {
 public:
  static constexpr std::string_view kText = "</parameter>";

  /// `ebnf` is as xgrammar prints it.
  static std::string with_marks(std::string_view ebnf);
  static bool has_marks(std::string_view ebnf);

  /// One text for each token.
  explicit ClosingTag(std::vector<std::string> texts);

  /// The token's text with its marks; empty if it completes no tag. `matched` is how many bytes of
  /// the tag the output ends with, and is moved past the token.
  std::string read(TokenId token, size_t& matched) const;

  std::span<const TokenId> tokens_that_complete(size_t matched) const {
    return completing_[matched];
  }
  std::span<const TokenId> tokens_with_the_mark() const { return marked_; }

 private:
  std::vector<std::string> texts_;
  std::array<std::vector<TokenId>, kText.size()> completing_;
  std::vector<TokenId> marked_;
};

}  // namespace foveal
