#include "models/glm4v/processor.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "base/error.h"
#include "models/grid_processor.h"
#include "prompt/clip_rules.h"

namespace foveal {
namespace {

/// The first frame at or after each of `count` places, once each. `place(i)` counts frames, and
/// never falls as i grows.
template <class Place>
FrameIndices frames_at_places(const ClipInfo& clip, double count, const Place& place) {
  FrameIndices frames;
  for (int64_t i = 0; i < count; ++i) {
    const int frame = static_cast<int>(std::min(clip.frames - 1.0, std::ceil(place(i))));
    if (frames.empty() || frames.back() != frame) frames.push_back(frame);
  }
  return frames;
}

// The order of the operations in these two is transformers', since it decides close roundings.

FrameIndices frames_at_rate(const ClipInfo& clip, double rate) {
  const double count = std::max(std::floor(clip.seconds * rate), 1.0);
  const auto place = [&](double sample) { return sample * clip.fps / rate; };
  if (rate <= 2 * clip.fps) return frames_at_places(clip, count, place);
  // Such a rate misses no frame, and the work must not grow with it.
  const double reached = std::min<double>(clip.frames, std::ceil(place(count - 1)) + 1);
  return frames_at_places(clip, reached, [](double frame) { return frame; });
}

FrameIndices frames_over_whole_clip(const ClipInfo& clip, double count) {
  if (count >= clip.frames) return evenly_spaced_frames(clip.frames, clip.frames);
  const double step = clip.seconds / std::max(count - 1, 1.0);
  return frames_at_places(clip, count, [&](double sample) { return sample * step * clip.fps; });
}

class Glm4vProcessor : public MediaProcessor {
 public:
  /// The fallbacks are those of transformers' processor classes.
  Glm4vProcessor(const ImageSettings& images, const Config& clips, const PatchShape& shape,
                 TokenId image_token, const ProcessorOptions& options, int max_rows)
      : shape_(shape),
        image_token_(image_token),
        resampling_(images.resampling),
        image_budget_(
            read_pixel_budget(images.config, shape, 112 * 112, 28 * 28 * 15'000).with(options)),
        clip_budget_(
            clip_budget(read_pixel_budget(clips, shape, 112 * 112, 28 * 28 * 60'000), options)),
        fps_(options.fps.value_or(clips.number("fps", 2))),
        max_seconds_(clips.size("max_duration", 300)),
        samples_frames_(options.do_sample_frames.value_or(clips.flag("do_sample_frames", true))),
        max_rows_(static_cast<int>(std::min<int64_t>(max_rows, most_tokens()))) {
    if (fps_ <= 0) clips.refuse("fps", "it must be above 0");
    refuse_other_options(options);
  }

  std::string image_marker() const override { return "<|image|>"; }
  std::string image_text() const override { return "<|begin_of_image|><|image|><|end_of_image|>"; }
  std::string video_marker() const override { return "<|video|>"; }
  std::string video_text() const override { return "<|begin_of_video|><|video|><|end_of_video|>"; }
  TokenId image_token() const override { return image_token_; }
  int max_rows() const override { return max_rows_; }

  MediaPlan plan_image(ImageSize size, const ProcessorOptions& request) const override {
    refuse_other_options(request);
    return plan(image_budget_.with(request), size, 1);
  }

  std::vector<uint8_t> prepare(Image image, const MediaPlan& plan) const override {
    return resize(std::move(image), plan.size, resampling_).pixels;
  }

  /// As in transformers, `num_frames` has no say.
  FrameIndices sample_frames(const ClipInfo& clip, const ProcessorOptions& request) const override {
    if (!request.do_sample_frames.value_or(samples_frames_)) {
      return evenly_spaced_frames(clip.frames, clip.frames);
    }
    const double rate = request.fps.value_or(fps_);
    if (clip.seconds <= max_seconds_) return frames_at_rate(clip, rate);
    return frames_over_whole_clip(clip, std::max(std::floor(max_seconds_ * rate), 1.0));
  }

  /// Each patch of frames is written as an image, and then the whole seconds of its first frame.
  MediaPlan plan_video(const ClipInfo& clip, const FrameIndices& frames,
                       const ProcessorOptions& request) const override {
    MediaPlan video =
        plan(clip_budget(clip_budget_, request), clip.size, static_cast<int>(frames.size()));
    for (size_t i = 0; i < video.blocks.size(); ++i) {
      video.blocks[i].text_before = video.text_after + "<|begin_of_image|>";
      const double seconds = std::floor(frames[i * shape_.temporal_size] / clip.fps);
      video.text_after = fmt::format("<|end_of_image|>{:.0f}", seconds);
    }
    return video;
  }

 private:
  static void refuse_other_options(const ProcessorOptions& options) {
    refuse_other_image_options(options, {ImageOption::kMinPixels, ImageOption::kMaxPixels});
  }

  /// The repeats that fill the last patch count against the budget, a picture's too.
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
    const double frames = std::clamp(max_seconds_ * fps_, 1.0, kMostReservedFrames) + depth - 1;
    return std::max(picture.most_tokens(),
                    most_clip_tokens(clip_budget_, static_cast<int>(frames), depth));
  }

  PatchShape shape_;
  TokenId image_token_;
  Resampling resampling_;
  PixelBudget image_budget_;
  PixelBudget clip_budget_;
  double fps_;
  int max_seconds_;  // A longer clip gets only as many frames as one this long.
  bool samples_frames_;
  int max_rows_;  // Last, since it follows from the others.
};

}  // namespace

ImageSettings read_glm4v_image_settings(const std::filesystem::path& folder) {
  return {folder, Resampling::kBicubic, kClipNormalization};
}

std::unique_ptr<MediaProcessor> make_glm4v_processor(const std::filesystem::path& folder,
                                                     const PatchShape& shape, TokenId image_token,
                                                     const ProcessorOptions& options,
                                                     int max_rows) {
  const ImageSettings images = read_glm4v_image_settings(folder);
  return std::make_unique<Glm4vProcessor>(images, read_video_settings(folder, images), shape,
                                          image_token, options, max_rows);
}

}  // namespace foveal
