#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/types.h"
#include "prompt/media_plan.h"

namespace foveal {

class Tokenizer;

/// Prompt tokens that take their embeddings from consecutive rows of one item's encoder output.
struct MediaSpan {
  int start = 0;
  int length = 0;
  int item = 0;  // An index into the prompt's media.
  int first_row = 0;
  bool bidirectional = false;  // Neither a chunk nor a cache hit may end inside such a span.

  int end() const { return start + length; }
};

/// A tokenized prompt. Only `spans` say where media embeddings go; token ids are never scanned.
struct Prompt {
  std::vector<TokenId> tokens;
  std::vector<std::shared_ptr<const MediaItem>> media;  // A video in pieces has one for each.
  std::vector<MediaSpan> spans;                         // In order, without overlap.
  std::vector<Position> positions;  // One for each token; empty where position equals index.
  std::string cache_salt;           // Prompts with different salts share no cache.
  int stable_tokens = 0;  // How much of it the next turn of a chat will repeat; 0 if unknown.

  int size() const { return static_cast<int>(tokens.size()); }

  /// The position of any token, generated ones included.
  Position position(int index) const;
};

/// A marker in rendered text, to be replaced by the layout of `item`.
struct MediaSite {
  size_t offset = 0;
  size_t length = 0;
  std::shared_ptr<const MediaItem> item;
};

/// Returns `text` tokenized, with each of `sites`, which are in order, expanded into placeholders.
Prompt build_prompt(const Tokenizer& tokenizer, std::string_view text,
                    std::span<const MediaSite> sites, bool add_special_tokens);

}  // namespace foveal
