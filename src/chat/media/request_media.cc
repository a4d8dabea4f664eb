#include "chat/media/request_media.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/system.h"

namespace foveal {
namespace {

constexpr uint64_t kSpareConnections = 256;

Budget::Terms memory_terms(uint64_t bytes, bool overdraft, std::string_view what,
                           std::string_view variable) {
  return {.capacity = bytes,
          .overdraft = overdraft,
          .warning = fmt::format("Requests are waiting for room among the {} of {} in flight; "
                                 "raise {} if there is memory to spare",
                                 format_bytes(bytes), what, variable)};
}

}  // namespace

// `files` has an overdraft because a download's size is unknown until it ends. One request works on
// at most `media_threads` items at a time, so it leaves half of the video decoders to the others.
MediaBudgets::MediaBudgets(const ChatOptions& options)
    : connections({.capacity = kSpareConnections}),
      files(memory_terms(options.max_fetched_media_bytes, true, "fetched media",
                         "FOVEAL_MAX_FETCHED_MEDIA_BYTES")),
      video_decoders({.capacity = uint64_t{2} * std::max(options.media_threads, 1)}),
      pixels(memory_terms(options.max_decoded_media_bytes, false, "decoded media",
                          "FOVEAL_MAX_DECODED_MEDIA_BYTES")) {}

RequestMedia::RequestMedia(const MediaBudgets& budgets,
                           std::shared_ptr<const Cancellation> cancelled_by)
    : cancellation(std::move(cancelled_by)),
      connections(budgets.connections),
      files(budgets.files),
      video_decoders(budgets.video_decoders),
      kept(std::make_shared<Kept>(budgets.pixels)) {}

void RequestMedia::stop_waiting() {
  files.stop_waiting();
  video_decoders.stop_waiting();
  kept->share.stop_waiting();
}

void RequestMedia::drop_source(Slot& slot) {
  std::exchange(slot.bytes, {});  // Assigning would keep the memory.
  std::exchange(slot.clip, {});
  slot.pieces = nullptr;
  files.give_back(std::exchange(slot.file_bytes, 0));
}

}  // namespace foveal
