#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/types.h"

namespace foveal {

/// A byte-pair encoding model: a vocabulary, and the ranked merges that build its tokens.
class Bpe {
 public:
  struct Entry {
    std::string_view spelling;
    TokenId id;
  };

  struct Merge {
    std::string_view left;
    std::string_view right;
  };

  struct Options {
    std::optional<std::string> unknown_token;  // Without one, unknown characters are dropped.
    bool fuse_unknown = false;
    bool byte_fallback = false;  // An unknown character becomes its bytes' `<0xNN>` tokens.
    bool ignore_merges = false;  // A word that is in the vocabulary is one token.
  };

  /// `merges` come best first. Throws LoadError if one names a token that is not in `vocabulary`.
  Bpe(std::span<const Entry> vocabulary, std::span<const Merge> merges, Options options);
  Bpe(Bpe&&) noexcept;
  ~Bpe();

  /// Valid as long as this model is.
  std::span<const Entry> vocabulary() const;
  std::optional<TokenId> find(std::string_view spelling) const;

  /// Appends the tokens of one word, in O(n log n).
  void encode(std::string_view word, std::vector<TokenId>& ids) const;

 private:
  struct Tables;

  void append_characters(std::string_view word, std::vector<TokenId>& ids) const;
  bool append_bytes(std::string_view character, std::vector<TokenId>& ids) const;
  TokenId unknown_id() const;

  Options options_;
  std::unique_ptr<Tables> tables_;
};

}  // namespace foveal
