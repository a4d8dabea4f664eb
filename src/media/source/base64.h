#pragma once

#include <string>
#include <string_view>

namespace foveal {

/// Decodes the standard or the URL-safe alphabet. White space is skipped and padding is optional.
/// Throws RequestError on anything else.
std::string decode_base64(std::string_view text);

/// The standard alphabet, padded.
std::string encode_base64(std::string_view bytes);

}  // namespace foveal
