#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/types.h"

namespace foveal {

/// A vocabulary as a trie of bytes, so that one refused byte rules out every token that starts
/// that way. Nodes are numbered in preorder from the root, 0: the first child of a node is the
/// next one, and the `end` of a child is its sibling.
class TokenTrie {
 public:
  using NodeId = uint32_t;

  /// One text for each token. A token without text is in no node.
  explicit TokenTrie(std::vector<std::string> texts);

  uint8_t byte(NodeId node) const { return bytes_[node]; }
  /// The first node that is not below this one.
  NodeId end(NodeId node) const { return ends_[node]; }
  /// Its bytes from the root.
  uint32_t depth(NodeId node) const { return depths_[node]; }
  /// The tokens whose text ends at this node.
  std::span<const TokenId> tokens(NodeId node) const {
    return {tokens_.data() + first_tokens_[node], tokens_.data() + first_tokens_[node + 1]};
  }

  /// A token's rank is the number of tokens whose texts sort before its own. A node's is that of
  /// the first token at or below it.
  uint32_t rank_of_node(NodeId node) const { return first_tokens_[node]; }
  /// One for each token. Those without text have `vocabulary()`.
  std::span<const uint32_t> ranks() const { return ranks_; }

  size_t longest_text() const { return longest_text_; }
  size_t vocabulary() const { return texts_.size(); }
  /// Empty for an unknown token.
  std::string_view text(TokenId token) const {
    return token >= 0 && token < std::ssize(texts_) ? texts_[token] : std::string_view();
  }

 private:
  std::vector<std::string> texts_;
  std::vector<TokenId> tokens_;  // In the order of their texts.
  std::vector<uint8_t> bytes_;
  std::vector<NodeId> ends_;
  std::vector<uint32_t> first_tokens_;
  std::vector<uint32_t> depths_;
  std::vector<uint32_t> ranks_;
  size_t longest_text_ = 0;
};

}  // namespace foveal
