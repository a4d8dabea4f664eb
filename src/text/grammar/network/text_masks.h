#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "text/grammar/lru_cache.h"
#include "text/grammar/network/text_rule.h"
#include "text/grammar/network/token_trie.h"

namespace foveal {

/// What every token does at one place in a text, whatever the bounds on its length.
///
/// A token that stays inside the text has a *need*: the characters that it starts, plus the fewest
/// that must follow. It is allowed if that many are left. Needs are kept as bit planes, so one pass
/// of word operations compares them all.
class TextMask {
 public:
  /// A node of the trie whose byte can be the first after the text.
  struct Exit {
    TokenTrie::NodeId node;
    int32_t characters;  // That the bytes before it start.
  };

  /// Walks the whole vocabulary.
  TextMask(const TokenTrie& trie, const TextRule& rule, const TextCursor& cursor);

  /// Sets the bits of the tokens that stay inside and need at most `room` characters.
  void allow_inside(int32_t room, std::span<uint32_t> mask) const;

  /// The exits that are not a token's first byte; the caller handles those itself.
  std::span<const Exit> exits() const { return exits_; }

  size_t memory_bytes() const;

 private:
  class Walk;
  using Block = std::array<uint32_t, 8>;

  /// For each block of the mask that has such tokens: a Block of them, then one for each bit of
  /// their needs, from the lowest.
  std::vector<Block> planes_;
  std::vector<uint32_t> first_words_;  // Of those blocks, in the mask.
  int need_bits_ = 0;
  int32_t greatest_need_ = 0;
  std::vector<Exit> exits_;
};

/// A vocabulary, with the TextMasks used most recently. All grammars share it, so a kind of string
/// is worked out once. Any thread may call it.
class TextMasks {
 public:
  explicit TextMasks(std::vector<std::string> token_texts) : trie_(std::move(token_texts)) {}

  const TokenTrie& trie() const { return trie_; }
  std::shared_ptr<const TextMask> at(const TextRule& rule, const TextCursor& cursor) const;

 private:
  static constexpr size_t kCacheBytes = 64 << 20;

  TokenTrie trie_;
  mutable LruCache<std::pair<Digest, TextCursor>, TextMask> cache_{kCacheBytes};
};

}  // namespace foveal
