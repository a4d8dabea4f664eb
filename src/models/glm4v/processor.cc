#include "models/glm4v/processor.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "base/error.h"
#include "models/common/grid_processor.h"
#include "models/glm4v/frames.h"
#include "prompt/clip_rules.h"

namespace foveal {
namespace {

/// Where GLM-4.6V's processor classes, which some checkpoints of this architecture name, differ.
struct Glm46vRules {
  bool frames = false;      // Its video processor's rate falls with a video's length.
  bool timestamps = false;  // Its processor writes "1.5 seconds" for "1".
};

class Glm4vProcessor : public MediaProcessor {
 public:
  /// The fallbacks are those of transformers' processor classes.
  Glm4vProcessor(const ImageSettings& images, const ImageSettings& clips, Glm46vRules rules,
                 const PatchShape& shape, TokenId image_token, const ProcessorOptions& options,
                 int max_rows)
      : shape_(shape),
        image_token_(image_token),
        rules_(rules),
        options_(options),
        resampling_(options.resample.value_or(images.resampling)),
        clip_resampling_(options.video_resample.value_or(clips.resampling)),
        constants_(grid_constants(images, shape)),
        image_budget_(
            read_pixel_budget(images.config, shape, 112 * 112, 28 * 28 * 15'000).with(options)),
        clip_budget_(clip_budget(
            read_pixel_budget(clips.config, shape, 112 * 112, 28 * 28 * 60'000), options)),
        fps_(clips.config.number("fps", 2)),
        max_seconds_(options.max_duration.value_or(clips.config.size("max_duration", 300))),
        samples_frames_(clips.config.flag("do_sample_frames", true)),
        max_rows_(static_cast<int>(std::min<int64_t>(max_rows, most_tokens()))) {
    if (fps_ <= 0) clips.config.refuse("fps", "it must be above 0");
    // transformers saves these two defaults, and then samples without them.
    constexpr const char* kUnused =
        "this processor does not sample by it; give it in --mm-processor-kwargs instead";
    clips.config.require("num_frames", "16", kUnused);
    if (rules.frames) clips.config.require("fps", "2", kUnused);
    refuse_all_but_pixel_bounds(options);
    check_video_options(options);
  }

  std::string image_marker() const override { return "<|image|>"; }
  std::string image_text() const override { return "<|begin_of_image|><|image|><|end_of_image|>"; }
  std::string video_marker() const override { return "<|video|>"; }
  std::string video_text() const override { return "<|begin_of_video|><|video|><|end_of_video|>"; }
  int max_rows() const override { return max_rows_; }
  const ProcessorOptions& server_options() const override { return options_; }

  MediaPlan plan_image(ImageSize size, const ProcessorOptions& request) const override {
    refuse_all_but_pixel_bounds(request);
    require_own_constants(request, constants_);
    MediaPlan image = plan(image_budget_.with(request), size, 1);
    image.resampling = request.resample.value_or(resampling_);
    return image;
  }

  std::vector<uint8_t> prepare(Image image, const MediaPlan& plan) const override {
    return resize(std::move(image), plan.size, plan.resampling).pixels;
  }

  /// A count or a rate that is asked for is followed, even where transformers' class has no use for
  /// it.
  FrameIndices sample_frames(const ClipInfo& clip, const ProcessorOptions& request) const override {
    const ProcessorOptions options = options_.with(request);
    if (!options.do_sample_frames.value_or(samples_frames_)) {
      return evenly_spaced_frames(clip.frames, clip.frames);
    }
    if (options.num_frames) return evenly_spaced_frames(clip.frames, *options.num_frames);
    if (rules_.frames && !options.fps && !options.max_duration)
      return sample_glm46v_frames(clip, shape_.temporal_size);
    return sample_glm41v_frames(clip, options.fps.value_or(fps_),
                                options.max_duration.value_or(max_seconds_));
  }

  /// Each patch of frames is written as an image, and then the time of its first frame.
  MediaPlan plan_video(const ClipInfo& clip, const FrameIndices& frames,
                       const ProcessorOptions& request) const override {
    check_video_options(request);
    MediaPlan video =
        plan(clip_budget(clip_budget_, request), clip.size, static_cast<int>(frames.size()));
    video.resampling = request.video_resample.value_or(clip_resampling_);
    for (size_t i = 0; i < video.blocks.size(); ++i) {
      video.blocks[i].text_before = video.text_after + "<|begin_of_image|>";
      const double seconds = frames[i * shape_.temporal_size] / clip.fps;
      video.text_after = rules_.timestamps
                             ? fmt::format("<|end_of_image|>{:.1f} seconds", seconds)
                             : fmt::format("<|end_of_image|>{:.0f}", std::floor(seconds));
    }
    return video;
  }

 private:
  void check_video_options(const ProcessorOptions& options) const {
    require_own_constants(options, constants_);
    if (!options.min_frames && !options.max_frames) return;
    throw bad_value("",
                    "this model's video processor has no min_frames or max_frames; give them in "
                    "media_io_kwargs.video");
  }

  /// The frames repeated to fill the last patch count against the budget, also for an image.
  MediaPlan plan(const PixelBudget& budget, ImageSize size, int frames) const {
    const int depth = shape_.temporal_size;
    const ImageSize fitted = budget.fit_frames(size, (frames + depth - 1) / depth * depth, depth);
    return plan_grid(shape_, fitted, frames, image_token_, max_rows_);
  }

  int64_t most_tokens() const {
    constexpr double kMostReservedFrames = 1 << 16;
    const int depth = shape_.temporal_size;
    const PixelBudget picture{image_budget_.token_side,
                              (image_budget_.min_pixels + depth - 1) / depth,
                              (image_budget_.max_pixels + depth - 1) / depth};
    const double sampled = std::max<double>({max_seconds_ * options_.fps.value_or(fps_),
                                             static_cast<double>(options_.num_frames.value_or(0)),
                                             rules_.frames ? kMostGlm46vFrames : 0.0});
    const double frames = std::clamp(sampled, 1.0, kMostReservedFrames) + depth - 1;
    return std::max(picture.most_tokens(),
                    most_clip_tokens(clip_budget_, static_cast<int>(frames), depth));
  }

  PatchShape shape_;
  TokenId image_token_;
  Glm46vRules rules_;
  ProcessorOptions options_;
  Resampling resampling_;
  Resampling clip_resampling_;
  ProcessorConstants constants_;
  PixelBudget image_budget_;
  PixelBudget clip_budget_;
  double fps_;
  int max_seconds_;  // A longer video gets only as many frames as one this long.
  bool samples_frames_;
  int max_rows_;  // Last, since it follows from the others.
};

}  // namespace

std::unique_ptr<MediaProcessor> make_glm4v_processor(const ProcessorFiles& files,
                                                     const PatchShape& shape, TokenId image_token,
                                                     const ProcessorOptions& options,
                                                     int max_rows) {
  files.require_token("image_token", "<|image|>");
  files.require_token("video_token", "<|video|>");
  const ImageSettings images =
      read_grid_image_settings(files.images({"Glm4vImageProcessor", "Glm46VImageProcessor"}));
  const ImageSettings clips = read_video_settings(files.clips(), kOpenAiClipNormalization, images);

  // Without a video processor's name, transformers derives it from the image processor's.
  const std::string sampler = clips.config.has("video_processor_type")
                                  ? read_class(clips.config, "video_processor_type",
                                               {"Glm4vVideoProcessor", "Glm46VVideoProcessor"})
                                  : clips.config.text("image_processor_type", "");
  const Glm46vRules rules{
      .frames = sampler.starts_with("Glm46V"),
      .timestamps =
          files.processor_class({"Glm4vProcessor", "Glm46VProcessor"}) == "Glm46VProcessor"};
  return std::make_unique<Glm4vProcessor>(images, clips, rules, shape, image_token, options,
                                          max_rows);
}

}  // namespace foveal
