#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/worker_pool.h"
#include "chat/media/document_cache.h"
#include "chat/media/media_cache.h"
#include "chat/media/media_stage.h"
#include "chat/media/request_media.h"
#include "chat/metrics/metrics.h"
#include "chat/request/request.h"
#include "media/source/downloads.h"

namespace foveal {

/// Loads media in two stages, `plan` and `decode`, so that a prompt can be laid out and refused
/// before any image is decoded. Headers, images, documents and video files each have a thread pool.
/// Waiting for a download or a budget holds no thread.
class MediaLoader {
 public:
  /// Called once when a stage ends, from any thread, with its first error or null.
  using Done = MediaStage::Done;

  /// `processor` is null for a model that takes only text. The rest must outlive the loader.
  MediaLoader(std::shared_ptr<const MediaProcessor> processor, int context_tokens,
              const ChatOptions& options, Metrics& metrics);

  /// Returns the request's media, not yet fetched; throws RequestError for a bad media setting. It
  /// installs `cancellation`'s callback, which the caller may replace once `decode` has ended.
  std::shared_ptr<RequestMedia> make_media(const PromptRequest& request,
                                           const std::vector<const Part*>& parts,
                                           const std::shared_ptr<Cancellation>& cancellation);

  /// Fetches each file, and makes its MediaPlan from its header. A document's slot is replaced by
  /// one for each page.
  void plan(const std::shared_ptr<RequestMedia>& media, Done done);

  /// Decodes every item that was not cached (of a long video, only the first piece), then records
  /// uuids as aliases in the cache. Items are keyed by content, so no uuid can change what another
  /// request's content means. It first reserves all its memory at once; pixels stay charged while
  /// anything but the cache holds them.
  void decode(const std::shared_ptr<RequestMedia>& media, Done done);

  /// Leaves the ledgers alone, so a uuid that was sent with two contents stays ambiguous.
  void reset_cache();

 private:
  void read(MediaTask& task);
  void download(MediaTask& task);
  void plan_file(MediaTask& task);
  void open_file_as_document(RequestMedia& media, RequestMedia::Slot& slot);
  void plan_document(RequestMedia& media, RequestMedia::Slot& slot);
  void plan_named_documents(const std::shared_ptr<RequestMedia>& media, Done done);
  void plan_video_file(MediaTask& task);
  void measure_clip(MediaTask& task, uint64_t memory_bytes, bool may_ask_again);
  void plan_image(RequestMedia& media, RequestMedia::Slot& slot);
  void plan_clip(RequestMedia& media, RequestMedia::Slot& slot);
  MediaPlan plan_frame_as_image(const SampledClip& clip, const ProcessorOptions& processing) const;
  bool shows_frames_as_images(const Part& part) const;
  void require_way_to_show_frames(const RequestMedia::Slot& slot) const;
  static void bind_uuid(RequestMedia& media, const RequestMedia::Slot& slot);
  void look_up(RequestMedia& media, RequestMedia::Slot& slot, MediaItem planned);
  void settle_uuids(RequestMedia& media);
  std::shared_ptr<const MediaItem> find_by_uuid(const RequestMedia& media,
                                                const RequestMedia::Slot& slot);
  ClipReader clip_reader(const RequestMedia& media, const RequestMedia::Slot& slot,
                         uint64_t memory_bytes = 0) const;
  void decode_slot(RequestMedia& media, RequestMedia::Slot& slot);
  size_t most_at_a_time() const;

  std::shared_ptr<const MediaProcessor> processor_;
  int context_tokens_;
  const ChatOptions* options_;
  Metrics* metrics_;
  MediaCache cache_;
  DocumentCache documents_;
  std::mutex ledgers_mutex_;
  std::map<std::string, UuidLedger> ledgers_;  // By caller, so that none can fill another's.
  MediaBudgets budgets_;
  std::optional<Downloads> downloads_;
  WorkerPool readers_;
  WorkerPool decoders_;
  WorkerPool page_pool_;   // Each thread waits on a process that draws, and resizes its page.
  WorkerPool video_pool_;  // Each thread waits on a decoder process, and resizes its frames.
  StreamThreads stream_threads_;
};

}  // namespace foveal
