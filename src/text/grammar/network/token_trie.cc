#include "text/grammar/network/token_trie.h"

#include <algorithm>
#include <utility>

namespace foveal {

TokenTrie::TokenTrie(std::vector<std::string> texts) : texts_(std::move(texts)) {
  for (TokenId token = 0; token < std::ssize(texts_); ++token) {
    if (!texts_[token].empty()) tokens_.push_back(token);
  }
  std::ranges::sort(tokens_, {}, [&](TokenId token) { return text(token); });

  std::vector<NodeId> path;
  const auto descend = [&](char byte, size_t first_token) {
    depths_.push_back(static_cast<uint32_t>(path.size()));
    path.push_back(static_cast<NodeId>(bytes_.size()));
    bytes_.push_back(byte);
    ends_.push_back(0);
    first_tokens_.push_back(static_cast<uint32_t>(first_token));
  };
  const auto climb_to = [&](size_t size) {
    for (; path.size() > size; path.pop_back())
      ends_[path.back()] = static_cast<NodeId>(ends_.size());
  };
  descend(0, 0);
  ranks_.assign(texts_.size(), static_cast<uint32_t>(texts_.size()));
  std::string_view previous;
  for (size_t i = 0; i < tokens_.size(); ++i) {
    const std::string_view own = text(tokens_[i]);
    const size_t shared = std::ranges::mismatch(own, previous).in1 - own.begin();
    climb_to(shared + 1);
    for (const char byte : own.substr(shared)) descend(byte, i);
    ranks_[tokens_[i]] = first_tokens_.back();
    longest_text_ = std::max(longest_text_, own.size());
    previous = own;
  }
  climb_to(0);
  first_tokens_.push_back(static_cast<uint32_t>(tokens_.size()));
}

}  // namespace foveal
