#pragma once

#include "models/dense_decoder.h"

namespace foveal {

/// `text` is a text-only model's config, or the `text_config` of one that sees.
DenseDecoderConfig read_gemma3_decoder(const Config& text);

Decoder load_gemma3_decoder(DenseDecoderConfig config, const Loader& body, const Loader& head);

}  // namespace foveal
