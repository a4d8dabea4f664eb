#include "scheduler/drafts/indexed_text.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/random.h"

namespace foveal {

IndexedText::IndexedText(std::vector<TokenId> tokens) : tokens_(std::move(tokens)) { rebuild(); }

void IndexedText::push_back(TokenId token) {
  tokens_.push_back(token);
  if (tokens_.size() > heads_.size()) return rebuild();
  earlier_.push_back(-1);
  link(size() - 1);
}

size_t IndexedText::bucket(TokenId first, TokenId second) const {
  return random_bits(static_cast<uint32_t>(first), static_cast<uint32_t>(second)) &
         (heads_.size() - 1);
}

void IndexedText::link(int place) {
  if (place == 0) return;
  earlier_[place] = std::exchange(heads_[bucket(tokens_[place - 1], tokens_[place])], place);
}

void IndexedText::rebuild() {
  constexpr size_t kFewestBuckets = 64;
  heads_.assign(std::bit_ceil(std::max(tokens_.size(), kFewestBuckets)), -1);
  earlier_.assign(tokens_.size(), -1);
  for (int place = 0; place < size(); ++place) link(place);
}

}  // namespace foveal
