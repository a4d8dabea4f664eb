#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/types.h"

namespace foveal {

/// A vocabulary's special tokens. A grammar allows only those that it spells out: a reply drops
/// special tokens, so one that was matched as ordinary text would leave a gap in it.
struct SpecialTokens {
  /// Those that do not occur in `text`, sorted.
  std::vector<TokenId> all_but_those_in(std::string_view text) const {
    std::vector<TokenId> tokens;
    for (const auto& [token, spelling] : spellings) {
      if (text.find(spelling) == std::string_view::npos) tokens.push_back(token);
    }
    return tokens;
  }

  std::vector<std::pair<TokenId, std::string>> spellings;  // Sorted. None is empty.
};

}  // namespace foveal
