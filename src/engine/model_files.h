#pragma once

#include <filesystem>
#include <memory>

#include "checkpoint/config.h"
#include "engine/options.h"
#include "engine/pooling_setup.h"
#include "layers/formats/quantization.h"
#include "models/family.h"

namespace foveal {

/// A checkpoint on this machine, and what its config makes of it. No weight has been read.
struct ModelFiles {
  std::filesystem::path folder;
  Config config;
  std::filesystem::path text_folder;  // Of the tokenizer and the chat template.
  std::unique_ptr<Family> family;
  Quantization quantization;
  std::optional<PoolingSetup> pooling;
  std::optional<std::filesystem::path> assistant_folder;  // The speculative model, if one is named.
};

/// Downloads what is missing. Throws LoadError.
ModelFiles open_model_files(const EngineOptions& options);

/// Those of the checkpoint, and with `drafts` those of its assistant.
std::vector<StoredTensor> list_tensors(const ModelFiles& files, bool drafts);

}  // namespace foveal
