// An image, or a frame of a video, keeps its shape and is scaled up or down to nearly fill a budget
// of tokens, `max_soft_tokens`.

#include "models/gemma4/processor.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"

namespace foveal {
namespace {

/// The budgets that the models were trained with.
constexpr int kSoftTokens[] = {70, 140, 280, 560, 1120};
constexpr int kMostSoftTokens = std::ranges::max(kSoftTokens);

int read_soft_tokens(const ImageSettings& settings, const PatchShape& shape, int fallback) {
  constexpr const char* kReason = "the vision_config of config.json has another";
  settings.config.require("patch_size", std::to_string(shape.patch_size), kReason);
  settings.config.require("pooling_kernel_size", std::to_string(shape.merge_size), kReason);
  return settings.config.size_up_to("max_soft_tokens", fallback, kMostSoftTokens);
}

class Gemma4Processor : public MediaProcessor {
 public:
  Gemma4Processor(const Gemma4MediaConfig& config, const ImageSettings& images,
                  const ImageSettings& clips, const ProcessorOptions& options, int context)
      : config_(config),
        resampling_(images.resampling),
        clip_resampling_(clips.resampling),
        image_tokens_(read_soft_tokens(images, config.vision, 280)),
        frame_tokens_(read_soft_tokens(clips, config.vision, 70)),
        constants_(images.constants(
            {{"patch_size", {static_cast<float>(config.vision.patch_size)}},
             {"pooling_kernel_size", {static_cast<float>(config.vision.merge_size)}}})),
        options_(ProcessorOptions{.num_frames = clips.config.size_up_to("num_frames", 32, 1 << 16),
                                  .do_sample_frames = clips.config.flag("do_sample_frames", true)}
                     .with(options)),
        context_(context) {
    clips.config.require("fps", "null", "this video processor takes num_frames");
    refuse_other_image_options(options, {});
    check_video_options(options);
  }

  std::string image_marker() const override { return "<|image|>"; }
  std::string image_text() const override { return image_marker(); }
  std::string video_marker() const override { return "<|video|>"; }
  std::string video_text() const override { return video_marker(); }
  /// Any request may ask for the largest budget. A piece of a video is no larger.
  int max_rows() const override { return std::min(context_, kMostSoftTokens); }
  const ProcessorOptions& server_options() const override { return options_; }

  MediaPlan plan_image(ImageSize size, const ProcessorOptions& request) const override {
    refuse_other_image_options(request, {});
    check_constants(request);
    const ProcessorOptions options = options_.with(request);
    const int budget = budget_of(options, kImageSoftTokens, image_tokens_);
    MediaPlan plan = plan_frames(size, 1, budget, options.do_resize.value_or(true));
    plan.placeholder = config_.image_token;
    plan.resampling = options.resample.value_or(resampling_);
    return plan;
  }

  std::vector<uint8_t> prepare(Image image, const MediaPlan& plan) const override {
    return resize(std::move(image), plan.size, plan.resampling).pixels;
  }

  /// Where transformers refuses a video with too few frames, this takes them all.
  FrameIndices sample_frames(const ClipInfo& clip, const ProcessorOptions& request) const override {
    const ProcessorOptions options = options_.with(request);
    double wanted = clip.frames;
    if (options.do_sample_frames.value_or(true)) {
      wanted = options.fps ? clip.frames / clip.fps * *options.fps : options.num_frames.value_or(1);
    }
    FrameIndices frames(static_cast<size_t>(std::clamp<double>(wanted, 1, clip.frames)));
    const double step = clip.frames / static_cast<double>(frames.size());
    for (int i = 0; i < std::ssize(frames); ++i) {  // transformers rounds to float32 first.
      frames[i] = std::min(static_cast<int>(static_cast<float>(i * step)), clip.frames - 1);
    }
    return frames;
  }

  MediaPlan plan_video(const ClipInfo& clip, const FrameIndices& frames,
                       const ProcessorOptions& request) const override {
    check_video_options(request);
    const ProcessorOptions options = options_.with(request);
    MediaPlan plan = plan_frames(clip.size, static_cast<int>(frames.size()),
                                 budget_of(options, kVideoSoftTokens, frame_tokens_),
                                 options.video_do_resize.value_or(true));
    plan.placeholder = config_.video_token;
    plan.resampling = options.video_resample.value_or(clip_resampling_);
    for (size_t i = 0; i < frames.size(); ++i) {
      const double seconds = frames[i] / clip.fps;
      plan.blocks[i].text_before =
          fmt::format("{}{:02.0f}:{:02.0f} <|image>", i > 0 ? "<image|> " : "",
                      std::floor(seconds / 60), std::floor(std::fmod(seconds, 60)));
    }
    return plan;
  }

 private:
  /// The budget that `options` asks for under `key`, or else `usual`.
  static int budget_of(const ProcessorOptions& options, const char* key, int usual) {
    const auto asked = options.constants.find(key);
    const int budget =
        asked != options.constants.end() ? static_cast<int>(asked->second[0]) : usual;
    return options.low_detail ? std::min(budget, kSoftTokens[0]) : budget;
  }

  void check_constants(ProcessorOptions options) const {
    for (const char* key : {kImageSoftTokens, kVideoSoftTokens}) {
      const auto asked = options.constants.extract(key);
      if (!asked || std::ranges::count(kSoftTokens, asked.mapped()[0]) > 0) continue;
      throw bad_value("", "{} in mm_processor_kwargs must be one of {}, not {}", key,
                      fmt::join(kSoftTokens, ", "), asked.mapped()[0]);
    }
    require_own_constants(options, constants_);
  }

  void check_video_options(const ProcessorOptions& options) const {
    check_constants(options);
    for (const auto& [is_set, name] :
         {std::pair{options.min_frames.has_value(), "min_frames"},
          {options.max_frames.has_value(), "max_frames"},
          {options.max_duration.has_value(), "max_duration"},
          {options.video_min_pixels.has_value(), "min_pixels or size"},
          {options.video_max_pixels.has_value(), "max_pixels or size"}}) {
      if (!is_set) continue;
      throw bad_value("", "this model's video processor has no {}; use num_frames, fps or {}", name,
                      kVideoSoftTokens);
    }
  }

  /// The tokens down and across a frame, by transformers' arithmetic.
  MediaPlan::Block fit(ImageSize size, int budget) const {
    const int side = config_.vision.token_side();
    const double factor = std::sqrt(1.0 * budget * side * side / (1.0 * size.height * size.width));
    const auto tokens = [&](int pixels) { return static_cast<int>(factor * pixels / side); };
    const int down = tokens(size.height);
    const int across = tokens(size.width);
    const auto strip = [&](int along, int other) { return std::clamp(along / other, 1, budget); };
    if (down == 0) return {.grid_height = 1, .grid_width = strip(size.width, size.height)};
    if (across == 0) return {.grid_height = strip(size.height, size.width), .grid_width = 1};
    return {.grid_height = down, .grid_width = across};
  }

  MediaPlan plan_frames(ImageSize size, int frames, int budget, bool resizes) const {
    const int side = config_.vision.token_side();
    MediaPlan::Block block =
        resizes ? fit(size, budget) : MediaPlan::Block{"", size.height / side, size.width / side};
    const ImageSize fitted{block.grid_width * side, block.grid_height * side};
    if (!resizes && (fitted != size || block.rows() > budget)) {
      throw bad_value("",
                      "it is {}x{}, but with do_resize false this model takes at most {} squares "
                      "of {} pixels a side; leave do_resize out",
                      size.width, size.height, budget, side);
    }
    if (std::max(block.grid_height, block.grid_width) > config_.vision.longest_side()) {
      throw bad_value("", "this model has positions for {} tokens along a side; lower {}",
                      config_.vision.longest_side(), kImageSoftTokens);
    }
    if (const int64_t rows = int64_t{frames} * block.rows(); rows > context_) {
      throw bad_value("",
                      "the {} needs {} tokens, but the maximum context length is {}; lower "
                      "{}max_soft_tokens in mm_processor_kwargs, or raise --max-model-len",
                      frames > 1 ? "video" : "image", rows, context_,
                      frames > 1 ? "num_frames, fps or " : "");
    }
    block.text_before = "<|image>";
    return {.frames = frames,
            .size = fitted,
            .blocks = std::vector(frames, block),
            .text_after = "<image|>",
            .bidirectional = config_.bidirectional};
  }

  Gemma4MediaConfig config_;
  Resampling resampling_;
  Resampling clip_resampling_;
  int image_tokens_;
  int frame_tokens_;
  ProcessorConstants constants_;
  ProcessorOptions options_;
  int context_;
};

}  // namespace

ImageSettings read_gemma4_image_settings(const Config& settings, bool normalizes) {
  Json content = settings.content();
  if (!settings.flag("do_normalize", normalizes)) {
    for (const char* key : {"do_normalize", "image_mean", "image_std"}) content.erase(key);
  }
  return {settings.with_content(std::move(content)), Resampling::kBicubic, {{0, 0, 0}, {1, 1, 1}}};
}

std::unique_ptr<MediaProcessor> make_gemma4_processor(const Gemma4MediaConfig& config,
                                                      const ProcessorFiles& files,
                                                      const ProcessorOptions& options,
                                                      int max_rows) {
  const std::string family = config.vision.unified ? "Gemma4Unified" : "Gemma4";
  files.processor_class({family + "Processor"});
  files.require_token("boi_token", "<|image>");
  files.require_token("eoi_token", "<image|>");
  files.require_token("image_token", "<|image|>");
  const ImageSettings images =
      read_gemma4_image_settings(files.images({family + "ImageProcessor"}));
  const ImageSettings clips = read_gemma4_image_settings(files.clips(), /*normalizes=*/true);
  read_class(clips.config, "video_processor_type", {family + "VideoProcessor"});
  if (clips.normalization.mean != images.normalization.mean ||
      clips.normalization.deviation != images.normalization.deviation) {
    clips.config.refuse("do_normalize",
                        "foveal normalizes videos as it does images, so this, image_mean and "
                        "image_std must have the same effect on both");
  }
  return std::make_unique<Gemma4Processor>(config, images, clips, options, max_rows);
}

}  // namespace foveal
