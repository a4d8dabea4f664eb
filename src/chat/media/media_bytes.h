#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "chat/media/request_media.h"
#include "media/image/cost.h"

namespace foveal {

/// These add to a request's totals, and throw RequestError past the limits on one request. Cached
/// items are charged too, so that the cache never decides whether a request is taken.
void charge_file(RequestMedia& media, uint64_t bytes, const ChatOptions& options);
void charge_decoded(RequestMedia& media, uint64_t bytes, const ChatOptions& options);

/// Throws RequestError if a file of `bytes` is past the `max_filesize_mb` of its slot.
void check_file_size(const RequestMedia::Slot& slot, uint64_t bytes);

/// Returns the bytes of the pixels that are decoded before admission.
uint64_t pixel_bytes_to_hold(const MediaItem& item);

/// What one request takes from the budget of decoded media.
struct MediaBytes {
  uint64_t pixel_bytes = 0;    // Held until its prompt is destroyed. It covers reading long videos.
  uint64_t working_bytes = 0;  // Held until its media is decoded.
  size_t at_a_time = 1;        // The parallel decodes that `working_bytes` covers.
};

/// Returns the bytes to reserve for decoding a request's planned media; cached items need none.
/// Throws RequestError if it would not fit with an empty cache: no refusal depends on the cache.
MediaBytes bytes_to_reserve(const RequestMedia& media, size_t most_at_a_time,
                            uint64_t capacity_bytes);

/// Throws RequestError, naming `field`, if `bytes` exceed the whole budget.
void require_fit(uint64_t bytes, uint64_t capacity_bytes, const std::string& field);

/// Returns the peak memory to decode and resize an image, not counting the resulting pixels.
uint64_t image_working_bytes(const ImageCost& cost, const MediaPlan& plan);

}  // namespace foveal
