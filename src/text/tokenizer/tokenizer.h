#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/types.h"

namespace foveal {

/// A checkpoint's `tokenizer.json`: byte-level or byte-fallback BPE. It is immutable, so any number
/// of threads may share it.
class Tokenizer {
 public:
  /// Reads `tokenizer.json` in `folder`, with the added tokens of its `tokenizer_config.json`.
  /// Throws LoadError, naming any part of the pipeline that is not supported.
  explicit Tokenizer(const std::filesystem::path& folder);
  ~Tokenizer();

  /// Added tokens in `text` are always recognized. `add_special_tokens` applies the post-processor,
  /// which may add BOS. Throws RequestError if `text` is not UTF-8.
  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens) const;

  /// Always valid UTF-8. Ids outside the vocabulary decode to nothing.
  std::string decode(std::span<const TokenId> ids, bool skip_special_tokens) const;

  /// One more than the largest id. A model's embedding may have more rows.
  int size() const;

  /// The id of a token as `tokenizer.json` spells it.
  std::optional<TokenId> find(std::string_view spelling) const;
  std::string_view spelling(TokenId id) const;

  /// The bytes that a token adds in the middle of a text; perhaps part of a character.
  std::string_view bytes(TokenId id) const;
  bool is_special(TokenId id) const;

  /// Whether a token is one of those, such as `<0xE2>`, that spell out an unknown character.
  bool is_fallback_byte(TokenId id) const;

  /// The `eos_token` of `tokenizer_config.json`.
  std::optional<TokenId> end_token() const;

 private:
  struct Parts;
  std::unique_ptr<const Parts> parts_;
};

}  // namespace foveal
