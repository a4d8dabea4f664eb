#pragma once

#include <filesystem>

#include "checkpoint/config.h"
#include "engine/engine.h"

namespace foveal {

/// Sets the end tokens and the sampling defaults of `info`, whose tokenizer and vocabulary are set.
/// `config` is the config.json of `folder`.
void read_generation_config(const EngineOptions& options, const Config& config,
                            const std::filesystem::path& folder, ModelInfo& info);

}  // namespace foveal
