#pragma once

#include <string>
#include <string_view>

namespace foveal::cli {

/// The part of a chat message, as JSON, that shows an image or a video. A URL is left to the
/// server; a local file is sent along. Its path may be quoted or escaped, as terminals write a
/// dropped file. Throws Error.
std::string attachment_part(std::string_view where, bool is_video);

}  // namespace foveal::cli
