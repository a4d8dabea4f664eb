#pragma once

#include <string>

#include "media/video_decoder/libav.h"

namespace foveal {

/// Throws std::runtime_error unless the codec is among those that strangers' files may reach.
const AVCodec* find_decoder(AVCodecID id);

/// The names of those decoders, as a whitelist for libav.
std::string decoder_whitelist();

int decoding_threads();

}  // namespace foveal
