#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/worker_pool.h"
#include "chat/cancellation.h"
#include "chat/clip.h"
#include "chat/media_cache.h"
#include "chat/metrics.h"
#include "chat/options.h"
#include "chat/request.h"
#include "prompt/media_processor.h"

namespace foveal {

/// One request's images and videos on their way from URLs to pixels.
struct MediaLoad {
  struct Slot {
    const Part* part = nullptr;
    std::shared_ptr<const MediaItem> item;  // Set by `plan`, perhaps still without pixels.
    std::shared_ptr<MediaItem> unfilled;    // The same item, if it is this slot's to decode.
    std::string bytes;                      // An image's file, until then,
    SampledClip clip;                       // or a video.
  };

  std::vector<Slot> slots;
  ProcessorOptions processing;
  DecodeOptions decoding;
  VideoOptions video;
  Digest uuid_scope{};  // A uuid holds only under one cache salt and one set of media settings.
  std::shared_ptr<const Cancellation> cancellation;

  std::atomic<uint64_t> file_bytes = 0;
  std::atomic<uint64_t> decoded_bytes = 0;
  std::atomic<bool> failed = false;

  bool abandoned() const { return failed || cancellation->cancelled(); }
};

/// Loads media on its own threads, in two stages, so that a prompt can be laid out and refused
/// before any picture is decoded. Downloads have threads to themselves: a slow host holds up only
/// other downloads.
class MediaLoader {
 public:
  /// Called once when a stage ends, from any thread, with its first error or null.
  using Done = std::function<void(std::exception_ptr)>;

  /// `processor` is null for a model that takes only text. The rest must outlive the loader.
  MediaLoader(std::shared_ptr<const MediaProcessor> processor, const ChatOptions& options,
              Metrics& metrics);

  /// Applies the request's media settings; throws RequestError for a bad one.
  std::shared_ptr<MediaLoad> make_load(const PromptRequest& request,
                                       const std::vector<const Part*>& media,
                                       std::shared_ptr<const Cancellation> cancellation) const;

  /// Reads each file and plans it from its header.
  void plan(const std::shared_ptr<MediaLoad>& load, Done done);

  /// Gives pixels to every item that did not come from the cache, and then names those that
  /// have a uuid. An item is always keyed by its content, so no uuid changes what another request's
  /// content means.
  void decode(const std::shared_ptr<MediaLoad>& load, Done done);

  void reset_cache() { cache_.clear(); }

 private:
  void plan_slot(MediaLoad& load, MediaLoad::Slot& slot);
  std::shared_ptr<const MediaItem> find_by_uuid(MediaLoad& load, const Part& part);
  MediaItem plan_image(MediaLoad& load, MediaLoad::Slot& slot) const;
  MediaItem plan_video(MediaLoad& load, MediaLoad::Slot& slot) const;
  ClipReader clip_reader(const MediaLoad& load) const;
  void decode_slot(const MediaLoad& load, MediaLoad::Slot& slot);

  std::shared_ptr<const MediaProcessor> processor_;
  const ChatOptions* options_;
  Metrics* metrics_;
  MediaCache cache_;
  WorkerPool downloaders_;
  WorkerPool decoders_;
};

}  // namespace foveal
