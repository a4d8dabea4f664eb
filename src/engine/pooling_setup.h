#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/config.h"
#include "engine/options.h"
#include "engine/pooling_info.h"
#include "layers/pooling_head.h"
#include "layers/tensor_store.h"
#include "text/tokenizer/tokenizer.h"

namespace foveal {

/// How to load a checkpoint as a pooling model.
struct PoolingSetup {
  PoolingInfo info;
  PoolingHead head;
  std::vector<std::string> answers;  // The head's tokens, if only their spellings are known.
  std::optional<std::string> score_template;

  /// `head`, with the ids of `answers`. Throws LoadError unless the model has its tokens.
  PoolingHead head_for(const Tokenizer& tokenizer, int vocabulary) const;

  /// Adds the rules for the tensors of this head.
  TensorNames with_head(TensorNames names) const;

  /// `given` laid over the sizes and rates of media that the model's own code uses.
  ProcessorOptions media_options(const ProcessorOptions& given) const;
};

/// Tells a pooling model by the flags, then by its config and files, then by its name. Nothing for
/// a model that is to generate. Throws LoadError for one that pools in a way that foveal lacks.
std::optional<PoolingSetup> find_pooling(const EngineOptions& options, const Config& config,
                                         const std::filesystem::path& folder);

/// `config` as `open_family` takes it: without an architecture that only names another head, such
/// as Qwen3Model or Qwen3ForSequenceClassification.
Config without_pooling_architecture(const Config& config);

}  // namespace foveal
