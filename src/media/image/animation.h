#pragma once

#include <string_view>

#include "media/image/color_profile.h"

namespace foveal {

/// Whether `bytes` are a GIF, PNG, WebP, AVIF or HEIC file of more than one frame in time. Further
/// pictures that do not follow in time, such as a phone's previews and depth maps, are no frames.
/// Throws RequestError for an animation that is cut off, since its length is then unknown.
bool is_animation(std::string_view bytes);

/// The profile of a file in any format that `decode_image` takes. None for other or damaged files.
image::ColorProfile read_color_profile(std::string_view bytes);

}  // namespace foveal
