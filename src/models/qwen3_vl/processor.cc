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
  Qwen3VlVideoConfig(const Config& settings, const PatchShape& shape)
      : budget(read_pixel_budget(settings, shape, 128 * 32 * 32, 768 * 32 * 32)),
        fps(settings.number("fps", 2)),
        min_frames(settings.size("min_frames", 4)),
        max_frames(settings.size("max_frames", 768)),
        do_sample_frames(settings.flag("do_sample_frames", true)) {
    if (settings.flag("cap_pixels_per_frame", false)) {
      settings.refuse("cap_pixels_per_frame", "foveal applies only the whole clip's budget");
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
  Qwen3VlProcessor(const Config& config, const std::filesystem::path& folder,
                   const Qwen3VlVisionConfig& vision, const ProcessorOptions& options, int max_rows)
      : shape_(vision),
        images_(folder, vision),
        video_(read_video_settings(folder, images_.settings), vision),
        options_(options),
        image_token_(static_cast<TokenId>(config.integer("image_token_id", 151'655))),
        video_token_(static_cast<TokenId>(config.integer("video_token_id", 151'656))),
        max_rows_(static_cast<int>(std::min<int64_t>(max_rows, most_tokens()))) {
    refuse_other_options(options);
  }

  std::string image_marker() const override { return "<|image_pad|>"; }
  std::string image_text() const override { return "<|vision_start|><|image_pad|><|vision_end|>"; }
  std::string video_marker() const override { return "<|video_pad|>"; }
  std::string video_text() const override { return "<|vision_start|><|video_pad|><|vision_end|>"; }
  TokenId image_token() const override { return image_token_; }
  int max_rows() const override { return max_rows_; }

  MediaPlan plan_image(ImageSize size, const ProcessorOptions& request) const override {
    refuse_other_options(request);
    const ImageSize fitted = images_.budget.with(options_.with(request)).fit(size);
    return plan_grid(shape_, fitted, 1, image_token_, max_rows_);
  }

  std::vector<uint8_t> prepare(Image image, const MediaPlan& plan) const override {
    return resize(std::move(image), plan.size, images_.settings.resampling).pixels;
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
    const int count = static_cast<int>(frames.size());
    const int depth = shape_.temporal_size;
    const ImageSize fitted =
        clip_budget(video_.budget, options_.with(request)).fit_frames(clip.size, count, depth);
    MediaPlan plan = plan_grid(shape_, fitted, count, video_token_, max_rows_);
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
  static void refuse_other_options(const ProcessorOptions& options) {
    refuse_other_image_options(options, {ImageOption::kMinPixels, ImageOption::kMaxPixels});
  }

  int64_t most_tokens() const {
    const int frames = std::max(video_.max_frames, options_.num_frames.value_or(0));
    return std::max(
        images_.budget.with(options_).most_tokens(),
        most_clip_tokens(clip_budget(video_.budget, options_), frames, shape_.temporal_size));
  }

  PatchShape shape_;
  Qwen3VlImageConfig images_;
  Qwen3VlVideoConfig video_;
  ProcessorOptions options_;
  TokenId image_token_;
  TokenId video_token_;
  int max_rows_;  // Last, since it follows from the others.
};

}  // namespace

// The fallbacks are those of the image processor class, which Qwen2-VL defined.
Qwen3VlImageConfig::Qwen3VlImageConfig(const std::filesystem::path& folder,
                                       const Qwen3VlVisionConfig& vision)
    : settings(folder, Resampling::kBicubic, kClipNormalization),
      budget(read_pixel_budget(settings.config, vision, 56 * 56, 28 * 28 * 1280)),
      normalization{settings.normalization.mean, settings.normalization.deviation} {}

std::unique_ptr<MediaProcessor> make_qwen3_vl_processor(const Config& config,
                                                        const std::filesystem::path& folder,
                                                        const Qwen3VlVisionConfig& vision,
                                                        const ProcessorOptions& options,
                                                        int max_rows) {
  return std::make_unique<Qwen3VlProcessor>(config, folder, vision, options, max_rows);
}

}  // namespace foveal
