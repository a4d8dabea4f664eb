#pragma once

#include <cstdint>
#include <vector>

#include "base/types.h"

namespace foveal {

/// Tokens, with hash chains that lead from a pair of tokens to the places where it occurs.
class IndexedText {
 public:
  /// Stands for what cannot be drafted, such as an image. It matches no token.
  static constexpr TokenId kGap = -1;

  IndexedText() : IndexedText(std::vector<TokenId>()) {}
  explicit IndexedText(std::vector<TokenId> tokens);

  int size() const { return static_cast<int>(tokens_.size()); }
  TokenId operator[](int index) const { return tokens_[index]; }

  void push_back(TokenId token);

  /// These walk from the last place at which the pair may end to the first, and then give -1. Other
  /// pairs with the same hash are among the places.
  int last_place(TokenId first, TokenId second) const { return heads_[bucket(first, second)]; }
  int place_before(int place) const { return earlier_[place]; }

 private:
  size_t bucket(TokenId first, TokenId second) const;
  void link(int place);
  void rebuild();

  std::vector<TokenId> tokens_;
  std::vector<int32_t> heads_;  // A power of two of them, and no fewer than tokens.
  std::vector<int32_t> earlier_;
};

}  // namespace foveal
