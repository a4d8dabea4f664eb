#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/worker_pool.h"
#include "chat/media/media_cache.h"
#include "chat/media/media_stage.h"
#include "chat/media/request_media.h"
#include "chat/metrics/metrics.h"
#include "chat/request/request.h"
#include "media/source/downloads.h"

namespace foveal {

/// Loads media on its own threads, in two stages, so that a prompt can be laid out and refused
/// before any image is decoded. Headers, images and video files each have threads to
/// themselves. Nothing holds a thread while it waits for a host or for room in a budget.
class MediaLoader {
 public:
  /// Called once when a stage ends, from any thread, with its first error or null.
  using Done = MediaStage::Done;

  /// `processor` is null for a model that takes only text. The rest must outlive the loader.
  MediaLoader(std::shared_ptr<const MediaProcessor> processor, const ChatOptions& options,
              Metrics& metrics);

  /// Reads the media settings; throws RequestError for a bad one. It sets the function
  /// that `cancellation` calls, which its owner may replace once `decode` has ended.
  std::shared_ptr<RequestMedia> make_load(const PromptRequest& request,
                                          const std::vector<const Part*>& parts,
                                          const std::shared_ptr<Cancellation>& cancellation);

  /// Reads each file and plans it from its header.
  void plan(const std::shared_ptr<RequestMedia>& media, Done done);

  /// Gives pixels to every item that did not come from the cache, and then names those that
  /// have a uuid. An item is always keyed by its content, so no uuid changes what another request's
  /// content means. It first waits for room for all of that at once; the items then keep theirs
  /// for as long as anything but the cache refers to them.
  void decode(const std::shared_ptr<RequestMedia>& media, Done done);

  /// The uuids that were sent with two contents stay in doubt.
  void reset_cache() { cache_.clear(); }

 private:
  void read(MediaTask& task);
  void download(MediaTask& task);
  void plan_file(MediaTask& task);
  void measure_clip(MediaTask& task, uint64_t memory_bytes, bool may_ask_again);
  void plan_image(RequestMedia& media, RequestMedia::Slot& slot);
  void plan_clip(RequestMedia& media, RequestMedia::Slot& slot);
  void look_up(RequestMedia& media, RequestMedia::Slot& slot, MediaItem planned);
  void settle_uuids(RequestMedia& media);
  std::shared_ptr<const MediaItem> find_by_uuid(const RequestMedia& media,
                                                const RequestMedia::Slot& slot);
  ClipReader clip_reader(const RequestMedia& media, const RequestMedia::Slot& slot,
                         uint64_t memory_bytes = 0) const;
  void decode_slot(RequestMedia& media, RequestMedia::Slot& slot);
  size_t most_at_a_time() const;

  std::shared_ptr<const MediaProcessor> processor_;
  const ChatOptions* options_;
  Metrics* metrics_;
  MediaCache cache_;
  std::mutex ledgers_mutex_;
  std::map<std::string, UuidLedger> ledgers_;  // By caller, so that none can fill another's.
  MediaBudgets budgets_;
  std::optional<Downloads> downloads_;
  WorkerPool readers_;
  WorkerPool decoders_;
  WorkerPool video_pool_;  // Each waits for a process, and resizes its frames.
};

}  // namespace foveal
