#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/types.h"

namespace foveal {

/// What a checkpoint's sentence-transformers files say: modules.json and the configs that it names.
struct SentenceModules {
  bool pools = false;  // It has a Pooling module, which takes the last token.
  bool normalizes = false;
  std::vector<TokenId> score_tokens;  // Of a LogitScore module: false, then true.
  std::string default_prompt;
};

/// Nothing if `folder` has no modules.json. Throws LoadError for a module or a way of pooling that
/// foveal lacks.
std::optional<SentenceModules> read_sentence_modules(const std::filesystem::path& folder);

}  // namespace foveal
