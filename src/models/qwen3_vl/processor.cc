#include "models/qwen3_vl/processor.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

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

class Processor : public MediaProcessor {
 public:
  Processor(const PixelBudget& budget, TokenId image_token, int max_rows)
      : budget_(budget),
        image_token_(image_token),
        max_rows_(static_cast<int>(std::min<int64_t>(max_rows, budget.most_tokens()))) {}

  std::string image_marker() const override { return "<|image_pad|>"; }
  std::string image_text() const override { return "<|vision_start|><|image_pad|><|vision_end|>"; }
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

 private:
  PixelBudget budget_;
  TokenId image_token_;
  int max_rows_;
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
  return std::make_unique<Processor>(
      Qwen3VlImageConfig(folder, vision).budget.with(options),
      static_cast<TokenId>(config.integer("image_token_id", 151'655)), max_rows);
}

}  // namespace foveal
