// The part of MediaLoader that plans videos and animations.

#include <algorithm>
#include <utility>

#include "chat/media/media_bytes.h"
#include "chat/media/media_loader.h"

namespace foveal {
namespace {

/// Memory for probing a video file. It is enough up to 1080p; a larger video retries with more.
constexpr uint64_t kMeasuringBytes = uint64_t{64} << 20;

}  // namespace

bool MediaLoader::shows_frames_as_images(const Part& part) const {
  return processor_->video_marker().empty() ||
         (part.kind == Part::Kind::kImage && options_->max_videos == 0);
}

void MediaLoader::require_way_to_show_frames(const RequestMedia::Slot& slot) const {
  if (!shows_frames_as_images(*slot.part) || slot.settings->video.frames_as_images) return;
  const bool is_video = slot.part->kind == Part::Kind::kVideo;
  throw bad_value(slot.part->field,
                  "is {}, but this model takes only images, and frames_as_images is off in "
                  "media_io_kwargs.video; turn it on, or send some of its frames as images",
                  is_video ? "a video" : "an animation");
}

ClipReader MediaLoader::clip_reader(const RequestMedia& media, const RequestMedia::Slot& slot,
                                    uint64_t memory_bytes) const {
  require_way_to_show_frames(slot);
  ClipReader reader{.processor = processor_,
                    .settings = slot.settings,
                    .limits = {.max_pixels = slot.settings->decoding.max_pixels,
                               .max_frames = options_->max_video_frames,
                               .memory_bytes = memory_bytes,
                               .timeout = options_->video_decode_timeout,
                               .cancelled = [&media] { return media.abandoned(); }}};
  if (shows_frames_as_images(*slot.part)) {
    // A request's media share half of the context evenly.
    const auto parts = static_cast<int>(media.slots.size());
    reader.most_images = {.frames = options_->max_images, .tokens = context_tokens_ / 2 / parts};
  }
  return reader;
}

void MediaLoader::plan_video_file(MediaTask& task) {
  task.post_after_acquiring(
      task.media().video_decoders, 1, video_pool_, [this](MediaTask& resumed) {
        measure_clip(resumed, std::min(kMeasuringBytes, budgets_.pixels.capacity() / 4), true);
      });
}

/// Probes and plans a video file. The task holds one of `video_decoders`, and gives it back.
void MediaLoader::measure_clip(MediaTask& task, uint64_t memory_bytes, bool may_ask_again) {
  const uint64_t bytes = memory_bytes + task.slot().bytes.size();  // The decoder has a copy.
  require_fit(bytes, budgets_.pixels.capacity(), "");
  const auto measure = [=, this](MediaTask& resumed) {
    RequestMedia& media = resumed.media();
    RequestMedia::Slot& slot = resumed.slot();
    try {
      slot.clip = clip_reader(media, slot, memory_bytes).sample_file(slot.bytes);
    } catch (const VideoTooLarge& large) {
      if (!may_ask_again) throw;
      media.kept->share.give_back(bytes);
      return measure_clip(resumed, large.decoding_bytes(), false);
    }
    media.kept->share.give_back(bytes);
    media.video_decoders.give_back(1);
    plan_clip(media, slot);
  };
  task.post_after_acquiring(task.media().kept->share, bytes, video_pool_, measure);
}

MediaPlan MediaLoader::plan_frame_as_image(const SampledClip& clip,
                                           const ProcessorOptions& processing) const {
  if ((processing.video_min_pixels && !processing.min_pixels) ||
      (processing.video_max_pixels && !processing.max_pixels) ||
      (processing.video_do_resize && !processing.do_resize) ||
      (processing.video_resample && !processing.resample)) {
    throw bad_value("",
                    "this model sees the frames as images, which videos_kwargs does not size; give "
                    "the size in mm_processor_kwargs itself");
  }
  MediaPlan plan = processor_->plan_image(clip.info.size, processing);
  if (const int64_t rows = std::ssize(clip.frames) * plan.rows(); rows > context_tokens_) {
    throw bad_value("",
                    "this model sees the video's {} frames as images of {} tokens each, but its "
                    "maximum context length is {} tokens; lower num_frames or fps in "
                    "media_io_kwargs.video",
                    clip.frames.size(), plan.rows(), context_tokens_);
  }
  return plan;
}

void MediaLoader::plan_clip(RequestMedia& media, RequestMedia::Slot& slot) {
  const SampledClip& clip = slot.clip;
  const MediaSettings& settings = *slot.settings;
  const bool as_images = shows_frames_as_images(*slot.part);
  MediaPlan plan = as_images ? plan_frame_as_image(clip, settings.processing)
                             : processor_->plan_video(clip.info, clip.frames, settings.processing);
  const Digest key = Sha256().add(clip.key(plan, settings.decoding)).add(as_images).finish();
  const uint64_t frame_bytes = rgb_bytes(clip.info.size);
  bind_uuid(media, slot);
  slot.pieces = std::make_shared<const ClipPieces>(
      std::exchange(slot.clip, {}), clip_reader(media, slot), std::move(plan), stream_threads_);
  MediaItem item = slot.pieces->make_item(media.scoped(key));
  charge_decoded(media, frame_bytes + pixel_bytes_to_hold(item), *options_);
  slot.working_bytes = slot.pieces->working_bytes();
  look_up(media, slot, std::move(item));
}

}  // namespace foveal
