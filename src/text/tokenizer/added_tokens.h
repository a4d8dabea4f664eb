#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/types.h"
#include "text/tokenizer/pipeline.h"

namespace foveal {

/// A token that is cut out of the text before the model sees it.
struct AddedToken {
  std::string content;
  bool special = false;
  bool normalized = false;    // It is looked for after the normalizer has run.
  bool single_word = false;   // It does not match beside a letter or digit.
  bool strips_left = false;   // It swallows the white space before it.
  bool strips_right = false;  // It swallows the white space after it.
};

/// Finds added tokens in text: the leftmost first, and of those the longest.
class AddedTokenFinder {
 public:
  void add(const AddedToken& token, TokenId id);

  /// Hands on, in order, the tokens in `piece` and the text around them.
  void split(pipeline::Piece piece, const pipeline::Sink& on_text,
             const std::function<void(TokenId)>& on_token) const;

 private:
  struct Target {
    AddedToken token;
    TokenId id;
  };

  /// A node of the trie.
  struct Node {
    std::string labels;  // One byte for each child.
    std::vector<uint32_t> children;
    std::optional<uint32_t> target;
  };

  const Target* longest_at_start(std::string_view text) const;

  std::vector<Target> targets_;
  std::vector<Node> nodes_{1};
};

}  // namespace foveal
