#include "models/qwen3_vl/processor.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "models/grid_processor.h"
#include "prompt/clip_rules.h"

namespace foveal {
namespace {

/// The video processor's settings. The fallbacks are those of its class.
struct Qwen3VlVideoConfig {
  Qwen3VlVideoConfig(const Config& config, const PatchShape& shape)
      : budget(read_pixel_budget(config, shape, 128 * 32 * 32, 768 * 32 * 32)),
        fps(config.number("fps", 2)),
        min_frames(config.size("min_frames", 4)),
        max_frames(config.size("max_frames", 768)),
        do_sample_frames(config.flag("do_sample_frames", true)) {
    if (config.flag("cap_pixels_per_frame", false)) {
      config.refuse("cap_pixels_per_frame", "foveal applies only the whole clip's budget");
    }
  }

  PixelBudget budget;  // For all frames together.
  double fps;
  int min_frames;
  int max_frames;
  bool do_sample_frames;
};

class Qwen3VlProcessor : public MediaProcessor {
 public:
  Qwen3VlProcessor(const Config& config, const PatchShape& shape, const ImageSettings& images,
                   const Config& clips, const ProcessorOptions& options, int max_rows)
      : shape_(shape),
        resampling_(images.resampling),
        budget_(read_pixel_budget(images.config, shape, 56 * 56, 28 * 28 * 1280).with(options)),
        video_(clips, shape),
        options_(options),
        image_token_(static_cast<TokenId>(config.integer("image_token_id", 151'655))),
        video_token_(static_cast<TokenId>(config.integer("video_token_id", 151'656))) {
    refuse_all_but_pixel_bounds(options);
    const int frames = std::max(video_.max_frames, options.num_frames.value_or(0));
    const int64_t clip_rows =
        most_clip_tokens(clip_budget(video_.budget, options), frames, shape.temporal_size);
    max_rows_ =
        static_cast<int>(std::min<int64_t>(max_rows, std::max(budget_.most_tokens(), clip_rows)));
  }

  std::string image_marker() const override { return "<|image_pad|>"; }
  std::string image_text() const override { return "<|vision_start|><|image_pad|><|vision_end|>"; }
  std::string video_marker() const override { return "<|video_pad|>"; }
  std::string video_text() const override { return "<|vision_start|><|video_pad|><|vision_end|>"; }
  TokenId image_token() const override { return image_token_; }
  int max_rows() const override { return max_rows_; }

  MediaPlan plan_image(ImageSize size, const ProcessorOptions& request) const override {
    refuse_all_but_pixel_bounds(request);
    return plan_grid(shape_, budget_.with(request).fit(size), 1, image_token_, max_rows_);
  }

  std::vector<uint8_t> prepare(Image image, const MediaPlan& plan) const override {
    return resize(std::move(image), plan.size, resampling_).pixels;
  }

  FrameIndices sample_frames(const ClipInfo& clip, const ProcessorOptions& request) const override {
    const ProcessorOptions options = options_.with(request);
    if (!options.do_sample_frames.value_or(video_.do_sample_frames)) {
      return evenly_spaced_frames(clip.frames, clip.frames);
    }
    const double at_rate = clip.frames / clip.fps * options.fps.value_or(video_.fps);
    const double count = std::min<double>(std::max<double>(at_rate, video_.min_frames),
                                          std::min(video_.max_frames, clip.frames));
    return evenly_spaced_frames(clip.frames, options.num_frames.value_or(static_cast<int>(count)));
  }

  /// Each patch of frames is laid out like a picture, after its time. The markers that the template
  /// put around the whole clip stay.
  MediaPlan plan_video(const ClipInfo& clip, const FrameIndices& frames,
                       const ProcessorOptions& request) const override {
    const PixelBudget budget = clip_budget(video_.budget, options_.with(request));
    const int count = static_cast<int>(frames.size());
    const int depth = shape_.temporal_size;
    MediaPlan plan = plan_grid(shape_, budget.fit_frames(clip.size, count, depth), count,
                               video_token_, max_rows_);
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
  PatchShape shape_;
  Resampling resampling_;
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
  const ImageSettings images = read_grid_image_settings(folder);
  return std::make_unique<Qwen3VlProcessor>(config, shape, images,
                                            read_video_settings(folder, images), options, max_rows);
}

}  // namespace foveal
