#pragma once

#include "models/common/decoder_config.h"

namespace foveal {

/// `text` is a text-only model's config, or the `text_config` of a vision model.
DecoderConfig read_gemma3_decoder(const Config& text);

Model load_gemma3_decoder(DecoderConfig config, const Loader& body, const Loader& head);

}  // namespace foveal
