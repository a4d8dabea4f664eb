#include "chat/media/media_bytes.h"

#include <algorithm>
#include <functional>
#include <vector>

#include "base/error.h"
#include "base/system.h"

namespace foveal {
namespace {

/// Adds to one of a request's totals, and throws RequestError past `limit`, unless that is 0.
void charge(std::atomic<uint64_t>& total, uint64_t bytes, uint64_t limit, std::string_view what,
            std::string_view variable) {
  total += bytes;
  if (limit > 0 && total > limit) {
    throw bad_value("", "the request's {} exceed {}; send fewer or smaller ones, or raise {}", what,
                    format_bytes(limit), variable);
  }
}

}  // namespace

void charge_file(RequestMedia& media, uint64_t bytes, const ChatOptions& options) {
  charge(media.file_bytes, bytes, options.max_request_download_bytes, "media files",
         "VLLM_MAX_MEDIA_REQUEST_DOWNLOAD_SIZE_MB");
}

void check_file_size(const RequestMedia::Slot& slot, uint64_t bytes) {
  const bool is_video = slot.part->kind == Part::Kind::kVideo;
  const FileSizeLimits& limits = slot.settings->file_sizes;
  const uint64_t most = is_video ? limits.video_bytes : limits.image_bytes;
  if (bytes <= most) return;
  throw bad_value(
      "",
      "the file is over {}; send a smaller one, or raise {}.max_filesize_mb in --media-io-kwargs",
      format_bytes(most), is_video ? "video" : "image");
}

void charge_decoded(RequestMedia& media, uint64_t bytes, const ChatOptions& options) {
  charge(media.decoded_bytes, bytes, options.max_request_decode_bytes, "decoded images and frames",
         "VLLM_MAX_MEDIA_REQUEST_DECODE_BYTES");
}

uint64_t pixel_bytes_to_hold(const MediaItem& item) {
  return (item.source ? item.pieces.at(0) : item).plan.pixel_bytes();
}

MediaBytes bytes_to_reserve(const RequestMedia& media, size_t most_at_a_time,
                            uint64_t capacity_bytes) {
  MediaBytes bytes;
  std::vector<uint64_t> working;
  uint64_t all_pixel_bytes = 0;
  uint64_t most_working_bytes = 0;
  uint64_t reading_bytes = 0;  // A sequence reads one long video at a time.
  for (const RequestMedia::Slot& slot : media.slots) {
    if (slot.is_repeat) continue;
    const MediaItem& item = slot.whole_item();
    uint64_t pixel_bytes = pixel_bytes_to_hold(item);
    if (item.source) {
      pixel_bytes += item.source->file_bytes();
      reading_bytes = std::max(reading_bytes, item.source->reading_bytes());
    }
    all_pixel_bytes += pixel_bytes;
    most_working_bytes = std::max(most_working_bytes, slot.working_bytes);
    require_fit(all_pixel_bytes + std::max(most_working_bytes, reading_bytes), capacity_bytes,
                slot.part->field);
    if (!slot.unfilled) continue;
    bytes.pixel_bytes += pixel_bytes;
    working.push_back(slot.working_bytes);
  }
  bytes.pixel_bytes += reading_bytes;
  if (working.empty()) return bytes;

  // Decoding items in parallel only saves time, so it may fill at most half of the budget.
  std::ranges::sort(working, std::greater());
  bytes.working_bytes = working[0];
  while (bytes.at_a_time < std::min(most_at_a_time, working.size()) &&
         bytes.pixel_bytes + bytes.working_bytes + working[bytes.at_a_time] <= capacity_bytes / 2) {
    bytes.working_bytes += working[bytes.at_a_time++];
  }
  bytes.working_bytes -= std::min(bytes.working_bytes, reading_bytes);  // It is idle until later.
  return bytes;
}

void require_fit(uint64_t bytes, uint64_t capacity_bytes, const std::string& field) {
  if (bytes <= capacity_bytes) return;
  throw bad_value(field,
                  "decoding the request's media needs at least {}, but all requests together may "
                  "use {}; send fewer or smaller ones, or raise FOVEAL_MAX_DECODED_MEDIA_BYTES",
                  format_bytes(bytes), format_bytes(capacity_bytes));
}

uint64_t image_working_bytes(const ImageCost& cost, const MediaPlan& plan) {
  const bool is_scaled = plan.scaled.width > 0;
  uint64_t preparing = rgb_bytes(cost.size) + rgb_bytes(plan.size) +
                       resizing_bytes(cost.size, is_scaled ? plan.scaled : plan.size);
  // Tiling scales the image, then stretches it to a whole number of tiles: two more copies.
  // Cropping without scaling copies one crop at a time.
  if (is_scaled) {
    preparing += 2 * plan.pixel_bytes();
  } else if (plan.frames > 1) {
    preparing += rgb_bytes(cost.size);
  }
  if (plan.copies_image) preparing += rgb_bytes(cost.size);
  return std::max(cost.decoding_bytes, preparing);
}

}  // namespace foveal
