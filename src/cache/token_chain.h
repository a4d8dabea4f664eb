#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "base/sha256.h"
#include "base/types.h"

namespace foveal {

/// Tokens that take their embeddings from consecutive encoder rows of the item with this key.
struct MediaRun {
  int start = 0;
  int length = 0;
  int first_row = 0;
  Digest key{};
  bool bidirectional = false;

  int end() const { return start + length; }
};

/// One position of a sequence, as the prefix cache compares it. A placeholder token that a user
/// typed as text has no encoder row, so it never matches a token of an image.
struct Symbol {
  static constexpr int32_t kText = -1;

  TokenId token = 0;
  int32_t row = kText;
  Digest media{};

  auto operator<=>(const Symbol&) const = default;
};

/// The cache key of a prefix: the digest of all before its last block, and that block's symbols.
struct PrefixKey {
  Digest parent{};
  std::vector<Symbol> symbols;

  auto operator<=>(const PrefixKey&) const = default;
};

/// A sequence's tokens, with a chain of SHA-256 digests over its blocks, seeded by the cache salt.
/// Each block is hashed once, when first needed. The tokens given to the constructor are the
/// prompt, which forked chains share without a lock, so they must stay on one thread.
class TokenChain {
 public:
  /// `runs` are in order, without overlap.
  TokenChain(std::vector<TokenId> tokens, std::vector<MediaRun> runs, std::string_view salt,
             int block_tokens);

  /// Returns a chain that shares this one's prompt and its digests, and has no output.
  TokenChain fork() const { return TokenChain(prompt_); }

  int size() const { return prompt_tokens_ + static_cast<int>(output_.size()); }
  TokenId operator[](int index) const {
    return index < prompt_tokens_ ? prompt_->tokens[index] : output_[index - prompt_tokens_];
  }
  /// What was pushed after the prompt.
  const std::vector<TokenId>& output() const { return output_; }
  void push_back(TokenId token) { output_.push_back(token); }

  /// The key and the digest of the first `length` tokens. `length` must be at least 1.
  PrefixKey key(int length) const;
  Digest digest(int length) const;

  /// The greatest length up to `length` that does not end inside a bidirectional run.
  int last_cut(int length) const;

 private:
  struct SharedPrompt {
    std::vector<TokenId> tokens;
    std::vector<MediaRun> runs;
    int block_tokens = 0;
    std::vector<Digest> digests;  // Entry i covers the first i blocks, all within the prompt.
  };

  explicit TokenChain(std::shared_ptr<SharedPrompt> prompt);

  const Digest& digest_of_blocks(int blocks) const;
  std::vector<Symbol> symbols(int start, int end) const;
  std::vector<MediaRun>::const_iterator first_run_past(int index) const;

  std::shared_ptr<SharedPrompt> prompt_;
  int prompt_tokens_;
  int block_tokens_;
  std::vector<TokenId> output_;
  mutable std::vector<Digest> output_digests_;  // Continues `prompt_->digests`.
};

}  // namespace foveal
