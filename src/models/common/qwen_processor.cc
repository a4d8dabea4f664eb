#include "models/common/qwen_processor.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace foveal {
namespace {

TokenId read_qwen_image_token(const Config& config) {
  return static_cast<TokenId>(config.integer("image_token_id", 151'655));
}

TokenId read_qwen_video_token(const Config& config) {
  return static_cast<TokenId>(config.integer("video_token_id", 151'656));
}

/// The fallbacks are those of transformers' video processors.
ProcessorOptions read_qwen_frame_counts(const Config& clips) {
  constexpr int kMostFrames = 1 << 16;
  ProcessorOptions counts{.min_frames = clips.size("min_frames", 4),
                          .max_frames = clips.size("max_frames", 768)};
  if (clips.has("num_frames")) {
    clips.require("fps", "null", "num_frames also says how many frames to take");
    counts.num_frames = clips.size_up_to("num_frames", {}, kMostFrames);
  }
  return counts;
}

}  // namespace

QwenProcessor::QwenProcessor(const Config& config, const PatchShape& shape,
                             const ImageSettings& images, const ImageSettings& clips,
                             const ProcessorOptions& options)
    : shape_(shape),
      options_(read_qwen_frame_counts(clips.config).with(options)),
      resampling_(options.resample.value_or(images.resampling)),
      clip_resampling_(options.video_resample.value_or(clips.resampling)),
      constants_(grid_constants(images, shape)),
      budget_(with_pixel_keys(read_pixel_budget(images.config, shape, 56 * 56, 28 * 28 * 1280),
                              images.config)
                  .with(options)),
      fps_(clips.config.number("fps", 2)),
      image_token_(read_qwen_image_token(config)),
      video_token_(read_qwen_video_token(config)) {
  if (fps_ <= 0) clips.config.refuse("fps", "it must be above 0");
  if (clips.config.flag("cap_pixels_per_frame", false)) {
    clips.config.refuse("cap_pixels_per_frame", "foveal applies only the budget of pixels in size");
  }
  refuse_all_but_pixel_bounds(options);
  check_video_options(options);
}

void QwenProcessor::reserve_rows(int64_t video_rows, int limit) {
  max_rows_ =
      static_cast<int>(std::min<int64_t>(limit, std::max(budget_.most_tokens(), video_rows)));
}

MediaPlan QwenProcessor::plan_image(ImageSize size, const ProcessorOptions& request) const {
  refuse_all_but_pixel_bounds(request);
  require_own_constants(request, constants_);
  MediaPlan plan = plan_grid(shape_, budget_.with(request).fit(size), 1, image_token_, max_rows_);
  plan.resampling = request.resample.value_or(resampling_);
  return plan;
}

std::vector<uint8_t> QwenProcessor::prepare(Image image, const MediaPlan& plan) const {
  return resize(std::move(image), plan.size, plan.resampling).pixels;
}

void QwenProcessor::check_video_options(const ProcessorOptions& options) const {
  require_own_constants(options, constants_);
  if (!options.max_duration) return;
  throw bad_value("", "this model's video processor has no max_duration; use max_frames");
}

double QwenProcessor::frames_at_rate(const ClipInfo& clip, const ProcessorOptions& options) const {
  const double at_rate = clip.frames / clip.fps * options.fps.value_or(fps_);
  return std::min<double>(std::max<double>(at_rate, *options.min_frames),
                          std::min(*options.max_frames, clip.frames));
}

MediaPlan QwenProcessor::plan_frames(ImageSize size, int frames, const ProcessorOptions& request,
                                     int max_rows) const {
  MediaPlan plan = plan_grid(shape_, size, frames, video_token_, max_rows);
  plan.resampling = request.video_resample.value_or(clip_resampling_);
  return plan;
}

ImageSettings read_qwen_image_settings(const ProcessorFiles& files) {
  files.require_token("image_token", "<|image_pad|>");
  files.require_token("video_token", "<|video_pad|>");
  files.require_token("vision_start_token", "<|vision_start|>");
  files.require_token("vision_end_token", "<|vision_end|>");
  // Early releases of Qwen2.5-VL have the second name, for the same rules.
  return read_grid_image_settings(
      files.images({"Qwen2VLImageProcessor", "Qwen2_5_VLImageProcessor"}));
}

std::vector<MediaToken> qwen_media_tokens(const Config& config) {
  return {{"image_token_id", "<|image_pad|>", read_qwen_image_token(config)},
          {"video_token_id", "<|video_pad|>", read_qwen_video_token(config)}};
}

}  // namespace foveal
