#pragma once

#include "models/common/decoder_config.h"
#include "models/family.h"

namespace foveal {

DecoderConfig read_llama(const Config& config);

std::unique_ptr<Family> open_llama(const Config& config, const std::filesystem::path& folder);

}  // namespace foveal
