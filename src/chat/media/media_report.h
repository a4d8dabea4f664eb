#pragma once

#include <string>
#include <vector>

#include "chat/media/request_media.h"

// `return_media`: what the model was shown of each image, document and video of a request.

namespace foveal {

/// Throws RequestError if the pictures of the planned `media` might not fit in a reply.
void check_size_of_pictures(const RequestMedia& media);

/// The decoded item's frames or tiles as `data:` URLs of PNG files: the elements of a JSON list.
std::string encode_pictures(const MediaItem& item, const Cancellation& cancellation);

/// A JSON list with an entry for each part that was sent. `pictures` is empty, or has the result of
/// `encode_pictures` for each slot.
std::string report_media(const RequestMedia& media, const std::vector<std::string>& pictures);

}  // namespace foveal
