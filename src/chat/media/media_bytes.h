#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "chat/media/request_media.h"
#include "media/image/cost.h"

namespace foveal {

/// What one request takes from the budget of decoded media.
struct MediaBytes {
  uint64_t pixel_bytes = 0;    // Until its prompt is let go.
  uint64_t working_bytes = 0;  // Until it has been decoded,
  size_t at_a_time = 1;        // with so many items in work.
};

/// For a planned load. Cached items take none, since the cache counts them; but it throws
/// RequestError if the request could not fit without the cache, which must not decide its fate.
MediaBytes bytes_to_reserve(const RequestMedia& media, size_t most_at_a_time,
                            uint64_t capacity_bytes);

/// Throws RequestError, blamed on `field`, if no waiting would make room for so many bytes.
void require_fit(uint64_t bytes, uint64_t capacity_bytes, const std::string& field);

/// The most that decoding and preparing an image holds, beside the plan's pixels.
uint64_t image_working_bytes(const ImageCost& cost, const MediaPlan& plan);

}  // namespace foveal
