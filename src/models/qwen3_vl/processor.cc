#include "models/qwen3_vl/processor.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"
#include "models/common/grid_processor.h"
#include "prompt/clip_rules.h"

namespace foveal {
namespace {

std::optional<int> read_frame_count(const Config& config) {
  constexpr int kMostFrames = 1 << 16;
  if (!config.has("num_frames")) return std::nullopt;
  config.require("fps", "null", "num_frames also says how many frames to take");
  return config.size_up_to("num_frames", {}, kMostFrames);
}

TokenId read_qwen_image_token(const Config& config) {
  return static_cast<TokenId>(config.integer("image_token_id", 151'655));
}

TokenId read_qwen_video_token(const Config& config) {
  return static_cast<TokenId>(config.integer("video_token_id", 151'656));
}

/// The video processor's settings. The fallbacks are those of its class.
struct Qwen3VlVideoConfig {
  Qwen3VlVideoConfig(const Config& config, const PatchShape& shape)
      : budget(read_pixel_budget(config, shape, 128 * 32 * 32, 768 * 32 * 32)),
        fps(config.number("fps", 2)),
        num_frames(read_frame_count(config)),
        min_frames(config.size("min_frames", 4)),
        max_frames(config.size("max_frames", 768)),
        do_sample_frames(config.flag("do_sample_frames", true)) {
    if (fps <= 0) config.refuse("fps", "it must be above 0");
    if (config.flag("cap_pixels_per_frame", false)) {
      config.refuse("cap_pixels_per_frame", "foveal applies only the whole video's budget");
    }
  }

  PixelBudget budget;  // For all frames together.
  double fps;
  std::optional<int> num_frames;  // If set, `fps` is not used.
  int min_frames;
  int max_frames;
  bool do_sample_frames;
};

class Qwen3VlProcessor : public MediaProcessor {
 public:
  Qwen3VlProcessor(const Config& config, const PatchShape& shape, const ImageSettings& images,
                   const ImageSettings& clips, const ProcessorOptions& options, int max_rows)
      : shape_(shape),
        resampling_(options.resample.value_or(images.resampling)),
        clip_resampling_(options.video_resample.value_or(clips.resampling)),
        constants_(grid_constants(images, shape)),
        budget_(with_pixel_keys(read_pixel_budget(images.config, shape, 56 * 56, 28 * 28 * 1280),
                                images.config)
                    .with(options)),
        video_(clips.config, shape),
        options_(ProcessorOptions{.num_frames = video_.num_frames}.with(options)),
        image_token_(read_qwen_image_token(config)),
        video_token_(read_qwen_video_token(config)) {
    refuse_all_but_pixel_bounds(options);
    check_video_options(options);
    const int frames =
        std::max(options_.max_frames.value_or(video_.max_frames), options_.num_frames.value_or(0));
    const int64_t clip_rows =
        most_clip_tokens(clip_budget(video_.budget, options), frames, shape.temporal_size);
    max_rows_ =
        static_cast<int>(std::min<int64_t>(max_rows, std::max(budget_.most_tokens(), clip_rows)));
  }

  std::string image_marker() const override { return "<|image_pad|>"; }
  std::string image_text() const override { return "<|vision_start|><|image_pad|><|vision_end|>"; }
  std::string video_marker() const override { return "<|video_pad|>"; }
  std::string video_text() const override { return "<|vision_start|><|video_pad|><|vision_end|>"; }
  int max_rows() const override { return max_rows_; }
  const ProcessorOptions& server_options() const override { return options_; }

  MediaPlan plan_image(ImageSize size, const ProcessorOptions& request) const override {
    refuse_all_but_pixel_bounds(request);
    require_own_constants(request, constants_);
    MediaPlan plan = plan_grid(shape_, budget_.with(request).fit(size), 1, image_token_, max_rows_);
    plan.resampling = request.resample.value_or(resampling_);
    return plan;
  }

  std::vector<uint8_t> prepare(Image image, const MediaPlan& plan) const override {
    return resize(std::move(image), plan.size, plan.resampling).pixels;
  }

  FrameIndices sample_frames(const ClipInfo& clip, const ProcessorOptions& request) const override {
    const ProcessorOptions options = options_.with(request);
    if (!options.do_sample_frames.value_or(video_.do_sample_frames)) {
      return evenly_spaced_frames(clip.frames, clip.frames);
    }
    const double at_rate = clip.frames / clip.fps * options.fps.value_or(video_.fps);
    const double count =
        std::min<double>(std::max<double>(at_rate, options.min_frames.value_or(video_.min_frames)),
                         std::min(options.max_frames.value_or(video_.max_frames), clip.frames));
    return evenly_spaced_frames(clip.frames, options.num_frames.value_or(static_cast<int>(count)));
  }

  /// Each patch of frames is laid out like an image, after its time. The markers that the template
  /// put around the whole video stay.
  MediaPlan plan_video(const ClipInfo& clip, const FrameIndices& frames,
                       const ProcessorOptions& request) const override {
    check_video_options(request);
    const PixelBudget budget = clip_budget(video_.budget, options_.with(request));
    const int count = static_cast<int>(frames.size());
    const int depth = shape_.temporal_size;
    MediaPlan plan = plan_grid(shape_, budget.fit_frames(clip.size, count, depth), count,
                               video_token_, max_rows_);
    plan.resampling = request.video_resample.value_or(clip_resampling_);
    for (int first = 0; first < count; first += depth) {
      const int last = std::min(first + depth, count) - 1;
      const double seconds = (frames[first] / clip.fps + frames[last] / clip.fps) / 2;
      plan.blocks[first / depth].text_before =
          fmt::format("{}<{:.1f} seconds><|vision_start|>", plan.text_after, seconds);
      plan.text_after = "<|vision_end|>";
    }
    return plan;
  }

 private:
  void check_video_options(const ProcessorOptions& options) const {
    require_own_constants(options, constants_);
    if (!options.max_duration) return;
    throw bad_value("", "this model's video processor has no max_duration; use max_frames");
  }

  PatchShape shape_;
  Resampling resampling_;
  Resampling clip_resampling_;
  ProcessorConstants constants_;
  PixelBudget budget_;
  Qwen3VlVideoConfig video_;
  ProcessorOptions options_;
  TokenId image_token_;
  TokenId video_token_;
  int max_rows_ = 0;
};

}  // namespace

std::unique_ptr<MediaProcessor> make_qwen3_vl_processor(const Config& config,
                                                        const std::filesystem::path& folder,
                                                        const PatchShape& shape,
                                                        const ProcessorOptions& options,
                                                        int max_rows) {
  const ProcessorFiles files(config, folder);
  files.processor_class({"Qwen3VLProcessor"});
  files.require_token("image_token", "<|image_pad|>");
  files.require_token("video_token", "<|video_pad|>");
  files.require_token("vision_start_token", "<|vision_start|>");
  files.require_token("vision_end_token", "<|vision_end|>");
  const ImageSettings images = read_grid_image_settings(files.images({"Qwen2VLImageProcessor"}));
  const Config clips = files.clips();
  read_class(clips, "video_processor_type", {"Qwen3VLVideoProcessor"});
  return std::make_unique<Qwen3VlProcessor>(
      config, shape, images, read_video_settings(clips, {}, images), options, max_rows);
}

std::vector<MediaToken> qwen3_vl_tokens(const Config& config) {
  return {{"image_token_id", "<|image_pad|>", read_qwen_image_token(config)},
          {"video_token_id", "<|video_pad|>", read_qwen_video_token(config)}};
}

}  // namespace foveal
