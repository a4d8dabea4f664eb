#include "models/qwen3_vl/processor.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "prompt/clip_rules.h"

namespace foveal {
namespace {

/// Newer versions of transformers nest the settings in processor_config.json.
Config read_image_processor(const std::filesystem::path& folder) {
  const Config processor = Config::read_if_present(folder / "processor_config.json");
  if (processor.has("image_processor")) return processor.child("image_processor");
  const std::filesystem::path path = folder / "preprocessor_config.json";
  if (!std::filesystem::exists(path)) {
    throw LoadError(
        "{} is missing; copy it from the model's repository, or pass "
        "--language-model-only to serve text alone",
        path.string());
  }
  return Config::read(path);
}

/// Without settings of its own, the video processor takes those of images, as in transformers.
Config read_video_processor(const std::filesystem::path& folder) {
  const Config processor = Config::read_if_present(folder / "processor_config.json");
  if (processor.has("video_processor")) return processor.child("video_processor");
  const std::filesystem::path path = folder / "video_preprocessor_config.json";
  return std::filesystem::exists(path) ? Config::read(path) : read_image_processor(folder);
}

std::array<float, 3> read_colours(const Config& config, const char* key,
                                  std::vector<double> fallback) {
  std::vector<double> values = config.numbers(key, std::move(fallback));
  if (values.size() == 1) values.resize(3, values.front());
  if (values.size() != 3) config.refuse(key, "it must have three entries");
  return {static_cast<float>(values[0]), static_cast<float>(values[1]),
          static_cast<float>(values[2])};
}

int64_t read_pixels(const Config& config, const char* key, const char* size_key, int64_t fallback) {
  const int64_t pixels = config.integer(key, config.child("size").integer(size_key, fallback));
  if (pixels < 1) config.refuse(config.has(key) ? key : "size", "pixel counts must be above 0");
  return pixels;
}

void require_usual_steps(const Config& config, const Qwen3VlVisionConfig& vision) {
  for (const auto& [key, value] : {std::pair{"patch_size", vision.patch_size},
                                   {"temporal_patch_size", vision.temporal_size},
                                   {"merge_size", vision.merge_size}}) {
    if (config.size(key, value) != value) {
      config.refuse(key, fmt::format("the vision_config of config.json has {}", value));
    }
  }
  for (const char* step : {"do_resize", "do_rescale", "do_normalize"}) {
    if (!config.flag(step, true)) config.refuse(step, "foveal always takes that step");
  }
  constexpr int kPillowBicubic = 3;
  if (config.integer("resample", kPillowBicubic) != kPillowBicubic) {
    config.refuse("resample", "foveal resizes this model's pictures with 3, bicubic");
  }
  if (static_cast<float>(config.number("rescale_factor", 1.0 / 255)) != 1.0f / 255) {
    config.refuse("rescale_factor", "foveal always divides by 255");
  }
}

/// The video processor's settings. The fallbacks are those of its class.
struct Qwen3VlVideoConfig {
  Qwen3VlVideoConfig(const Config& config, const Qwen3VlVisionConfig& vision,
                     const PixelNormalization& images)
      : budget{.token_side = vision.patch_size * vision.merge_size,
               .min_pixels = config.child("size").integer("shortest_edge", 128 * 32 * 32),
               .max_pixels = config.child("size").integer("longest_edge", 768 * 32 * 32)},
        temporal_size(vision.temporal_size),
        fps(config.number("fps", 2)),
        min_frames(config.size("min_frames", 4)),
        max_frames(config.size("max_frames", 768)),
        do_sample_frames(config.flag("do_sample_frames", true)) {
    require_usual_steps(config, vision);
    if (std::min(budget.min_pixels, budget.max_pixels) < 1) {
      config.refuse("size", "pixel counts must be above 0");
    }
    if (config.flag("cap_pixels_per_frame", false)) {
      config.refuse("cap_pixels_per_frame", "foveal applies only the whole clip's budget");
    }
    for (const auto& [key, colours] :
         {std::pair{"image_mean", images.mean}, {"image_std", images.deviation}}) {
      if (config.has(key) && read_colours(config, key, {}) != colours) {
        config.refuse(key, "foveal normalizes clips as it does images, so the two must agree");
      }
    }
  }

  PixelBudget budget;  // For all frames together.
  int temporal_size;
  double fps;
  int min_frames;
  int max_frames;
  bool do_sample_frames;
};

class Qwen3VlProcessor : public MediaProcessor {
 public:
  Qwen3VlProcessor(const Config& config, const PixelBudget& budget, const Qwen3VlVideoConfig& video,
                   const ProcessorOptions& options, int max_rows)
      : budget_(budget.with(options)),
        video_(video),
        options_(options),
        image_token_(static_cast<TokenId>(config.integer("image_token_id", 151'655))),
        video_token_(static_cast<TokenId>(config.integer("video_token_id", 151'656))) {
    const int frames = std::max(video.max_frames, options.num_frames.value_or(0));
    const int64_t clip_rows =
        most_clip_tokens(clip_budget(video.budget, options), frames, video.temporal_size);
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
    const ImageSize fitted = budget_.with(request).fit(size);
    const MediaPlan::Block block{.grid_height = fitted.height / budget_.token_side,
                                 .grid_width = fitted.width / budget_.token_side};
    if (block.rows() > max_rows_) {
      throw bad_value("",
                      "the image needs {} tokens at {}x{}, but this server takes at most {} for "
                      "one image; lower max_pixels in mm_processor_kwargs, or raise the server's "
                      "--max-model-len or the max_pixels of its --mm-processor-kwargs",
                      block.rows(), fitted.width, fitted.height, max_rows_);
    }
    return {.size = fitted, .placeholder = image_token_, .blocks = {block}, .grid_positions = true};
  }

  std::vector<uint8_t> prepare(Image image, const MediaPlan& plan) const override {
    return resize(std::move(image), plan.size, Resampling::kBicubic).pixels;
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
    MediaPlan plan{.frames = count,
                   .size = budget.fit_frames(clip.size, count, video_.temporal_size),
                   .placeholder = video_token_,
                   .text_after = "<|vision_end|>",
                   .grid_positions = true};
    const int height = plan.size.height / budget.token_side;
    const int width = plan.size.width / budget.token_side;
    const int64_t rows = int64_t{(count - 1) / video_.temporal_size + 1} * height * width;
    if (rows > max_rows_) {
      throw bad_value("",
                      "the video needs {} tokens ({} frames at {}x{}), but this server takes at "
                      "most {} for one video; lower fps or max_pixels in mm_processor_kwargs, or "
                      "raise the server's --max-model-len or the max_pixels of its "
                      "--mm-processor-kwargs",
                      rows, count, plan.size.width, plan.size.height, max_rows_);
    }
    for (int first = 0; first < count; first += video_.temporal_size) {
      const int last = std::min(first + video_.temporal_size, count) - 1;
      const double seconds = (frames[first] / clip.fps + frames[last] / clip.fps) / 2;
      plan.blocks.push_back({fmt::format("{}<{:.1f} seconds><|vision_start|>",
                                         first > 0 ? plan.text_after : "", seconds),
                             height, width});
    }
    return plan;
  }

 private:
  PixelBudget budget_;
  Qwen3VlVideoConfig video_;
  ProcessorOptions options_;
  TokenId image_token_;
  TokenId video_token_;
  int max_rows_ = 0;
};

}  // namespace

Qwen3VlImageConfig::Qwen3VlImageConfig(const std::filesystem::path& folder,
                                       const Qwen3VlVisionConfig& vision) {
  const Config config = read_image_processor(folder);
  require_usual_steps(config, vision);
  // The fallbacks are those of the image processor class, which Qwen2-VL defined.
  budget = {.token_side = vision.patch_size * vision.merge_size,
            .min_pixels = read_pixels(config, "min_pixels", "shortest_edge", 56 * 56),
            .max_pixels = read_pixels(config, "max_pixels", "longest_edge", 28 * 28 * 1280)};
  normalization = {read_colours(config, "image_mean", {0.48145466, 0.4578275, 0.40821073}),
                   read_colours(config, "image_std", {0.26862954, 0.26130258, 0.27577711})};
}

std::unique_ptr<MediaProcessor> make_qwen3_vl_processor(const Config& config,
                                                        const std::filesystem::path& folder,
                                                        const Qwen3VlVisionConfig& vision,
                                                        const ProcessorOptions& options,
                                                        int max_rows) {
  const Qwen3VlImageConfig images(folder, vision);
  const Qwen3VlVideoConfig video(read_video_processor(folder), vision, images.normalization);
  return std::make_unique<Qwen3VlProcessor>(config, images.budget, video, options, max_rows);
}

}  // namespace foveal
