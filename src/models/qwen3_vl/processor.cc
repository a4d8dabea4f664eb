#include "models/qwen3_vl/processor.h"

#include <algorithm>

#include "base/error.h"
#include "models/common/qwen_processor.h"
#include "prompt/clip_rules.h"

namespace foveal {
namespace {

class Qwen3VlProcessor : public QwenProcessor {
 public:
  /// The fallbacks are those of transformers' video processor.
  Qwen3VlProcessor(const Config& config, const PatchShape& shape, const ImageSettings& images,
                   const ImageSettings& clips, const ProcessorOptions& options, int max_rows)
      : QwenProcessor(config, shape, images, clips, options),
        clip_budget_(read_pixel_budget(clips.config, shape, 128 * 32 * 32, 768 * 32 * 32)),
        samples_frames_(clips.config.flag("do_sample_frames", true)) {
    const int frames = std::max(*options_.max_frames, options_.num_frames.value_or(0));
    reserve_rows(most_clip_tokens(clip_budget(clip_budget_, options), frames, shape.temporal_size),
                 max_rows);
  }

  FrameIndices sample_frames(const ClipInfo& clip, const ProcessorOptions& request) const override {
    const ProcessorOptions options = options_.with(request);
    if (!options.do_sample_frames.value_or(samples_frames_)) {
      return evenly_spaced_frames(clip.frames, clip.frames);
    }
    const auto count = static_cast<int>(frames_at_rate(clip, options));
    return evenly_spaced_frames(clip.frames, options.num_frames.value_or(count));
  }

  /// Each patch of frames is laid out like an image, after its time. The markers that the template
  /// put around the whole video stay.
  MediaPlan plan_video(const ClipInfo& clip, const FrameIndices& frames,
                       const ProcessorOptions& request) const override {
    check_video_options(request);
    const PixelBudget budget = clip_budget(clip_budget_, options_.with(request));
    const int count = static_cast<int>(frames.size());
    const int depth = shape_.temporal_size;
    MediaPlan plan =
        plan_frames(budget.fit_frames(clip.size, count, depth), count, request, max_rows());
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
  PixelBudget clip_budget_;  // For all frames together.
  bool samples_frames_;
};

}  // namespace

std::unique_ptr<MediaProcessor> make_qwen3_vl_processor(const Config& config,
                                                        const ProcessorFiles& files,
                                                        const PatchShape& shape,
                                                        const ProcessorOptions& options,
                                                        int max_rows) {
  files.processor_class({"Qwen3VLProcessor"});
  const ImageSettings images = read_qwen_image_settings(files);
  const Config clips = files.clips();
  read_class(clips, "video_processor_type", {"Qwen3VLVideoProcessor"});
  return std::make_unique<Qwen3VlProcessor>(
      config, shape, images, read_video_settings(clips, {}, images), options, max_rows);
}

}  // namespace foveal
