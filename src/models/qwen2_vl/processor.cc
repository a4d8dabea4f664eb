// A video is one run of placeholders without timestamps: its time is in the positions. Its bounds
// on pixels hold for each frame, so a longer video takes more tokens.

#include "models/qwen2_vl/processor.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "models/common/qwen_processor.h"
#include "prompt/clip_rules.h"

namespace foveal {
namespace {

class Qwen2VlProcessor : public QwenProcessor {
 public:
  /// The fallbacks are those of transformers' video processor.
  Qwen2VlProcessor(const Config& config, const Qwen2VlVisionConfig& tower,
                   const ImageSettings& images, const ImageSettings& clips,
                   const ProcessorOptions& options, int context_tokens)
      : QwenProcessor(config, tower, images, clips, options),
        frame_budget_(with_pixel_keys(
            read_pixel_budget(clips.config, tower, 128 * 28 * 28, 768 * 28 * 28), clips.config)),
        positions_per_second_(tower.positions_per_second),
        has_own_rate_(clips.config.has("fps")),
        context_tokens_(context_tokens) {
    const int64_t block_rows = clip_budget(frame_budget_, options).most_tokens();
    reserve_rows(std::max<int64_t>(block_rows, kPieceRows), context_tokens);
  }

  /// Unless asked to sample, transformers takes every frame, and it saves that default in the
  /// files. So only a request or the server turns sampling off. The default rate is that of Qwen's
  /// tools.
  FrameIndices sample_frames(const ClipInfo& clip, const ProcessorOptions& request) const override {
    const ProcessorOptions options = options_.with(request);
    if (!options.do_sample_frames.value_or(true)) {
      return evenly_spaced_frames(clip.frames, clip.frames);
    }
    const int depth = shape_.temporal_size;
    const double wanted = options.num_frames
                              ? std::nearbyint(1.0 * *options.num_frames / depth) * depth
                              : frames_at_rate(clip, options);
    int count = std::min(static_cast<int>(wanted), clip.frames) / depth * depth;
    count = std::max(count, std::min(depth, clip.frames));
    if (!options.num_frames && !options.fps && !has_own_rate_) {
      const int rows = rows_of(frame_size(clip, count, options));
      const int least = std::min(count, *options.min_frames / depth * depth);
      count = std::max(frames_within_half(count, context_tokens_, rows, depth), least);
    }
    return frames_by_step(clip.frames, count);
  }

  MediaPlan plan_video(const ClipInfo& clip, const FrameIndices& frames,
                       const ProcessorOptions& request) const override {
    check_video_options(request);
    const int count = static_cast<int>(frames.size());
    const int depth = shape_.temporal_size;
    const ImageSize size = frame_size(clip, count, options_.with(request));
    plan_frames(size, depth, request, max_rows());  // A piece has at least one block.
    require_clip_fits(count, int64_t{ceil_div(count, depth)} * rows_of(size), context_tokens_);
    MediaPlan plan = plan_frames(size, count, request, context_tokens_);
    const float interval = block_interval(clip, count);
    for (size_t i = 1; i < plan.blocks.size(); ++i) {
      plan.blocks[i].time = static_cast<int>(static_cast<float>(i) * interval);
    }
    return plan;
  }

 private:
  int rows_of(ImageSize size) const {
    return size.width / shape_.token_side() * (size.height / shape_.token_side());
  }

  /// As in qwen_vl_utils, `total_pixels` counts the frames of one patch once.
  ImageSize frame_size(const ClipInfo& clip, int frames, const ProcessorOptions& options) const {
    PixelBudget budget = clip_budget(frame_budget_, options);
    if (options.video_max_is_total) {
      const int64_t share = budget.max_pixels / ceil_div(frames, shape_.temporal_size);
      budget.max_pixels = std::clamp<int64_t>(share, 1, frame_budget_.max_pixels);
    }
    return budget.fit(clip.size);
  }

  /// The positions from one block to the next, rounded where transformers rounds.
  float block_interval(const ClipInfo& clip, int frames) const {
    constexpr float kMostPositions = 1 << 18;  // So that those of many videos add up to an int.
    if (!positions_per_second_) return 1;
    const double sampled_fps = 1.0 * frames / clip.frames * clip.fps;
    const float interval =
        *positions_per_second_ * static_cast<float>(shape_.temporal_size / sampled_fps);
    const int blocks = ceil_div(frames, shape_.temporal_size);
    if (interval * static_cast<float>(blocks) <= kMostPositions) return interval;
    throw bad_value("",
                    "the video lasts {:.0f} s, but this model's positions reach {:.0f} s; cut it "
                    "into parts, or check its fps and duration",
                    clip.frames / clip.fps, kMostPositions / *positions_per_second_);
  }

  PixelBudget frame_budget_;
  std::optional<float> positions_per_second_;
  bool has_own_rate_;
  int context_tokens_;
};

}  // namespace

std::unique_ptr<MediaProcessor> make_qwen2_vl_processor(const Config& config,
                                                        const ProcessorFiles& files,
                                                        const Qwen2VlVisionConfig& tower,
                                                        const ProcessorOptions& options,
                                                        int max_rows) {
  files.processor_class({"Qwen2VLProcessor", "Qwen2_5_VLProcessor"});
  const ImageSettings images = read_qwen_image_settings(files);
  const Config clips = files.clips();
  read_class(clips, "video_processor_type", {"Qwen2VLVideoProcessor"});
  return std::make_unique<Qwen2VlProcessor>(
      config, tower, images, read_video_settings(clips, kOpenAiClipNormalization, images), options,
      max_rows);
}

}  // namespace foveal
