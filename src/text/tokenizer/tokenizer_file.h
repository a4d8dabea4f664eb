#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/types.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/pipeline.h"

namespace foveal {

/// What `tokenizer.json` and `tokenizer_config.json` say.
struct TokenizerFile {
  Bpe model;
  pipeline::Steps normalizer;
  pipeline::Steps pre_tokenizer;
  std::vector<TokenId> prefix;  // What the post-processor puts around a text.
  std::vector<TokenId> suffix;
  TokenDecoder decoder;
  std::vector<AddedToken> added_tokens;  // Each once, in the order in which they get their ids.
  std::optional<std::string> end_token;
};

/// Throws LoadError, naming the file and the part of it that is malformed or not supported.
TokenizerFile read_tokenizer_file(const std::filesystem::path& folder);

}  // namespace foveal
