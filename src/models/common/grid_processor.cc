#include "models/common/grid_processor.h"

#include <utility>

#include "base/error.h"

namespace foveal {
namespace {

int64_t read_pixel_bound(const Config& settings, const char* key, int64_t fallback) {
  const int64_t pixels = settings.integer(key, fallback);
  if (pixels < 1) settings.refuse(key, "pixel counts must be above 0");
  return pixels;
}

}  // namespace

ImageSettings read_grid_image_settings(Config settings) {
  return {std::move(settings), Resampling::kBicubic, kOpenAiClipNormalization};
}

void refuse_all_but_pixel_bounds(const ProcessorOptions& options) {
  refuse_other_image_options(options, {ImageOption::kMinPixels, ImageOption::kMaxPixels});
}

PixelBudget read_pixel_budget(const Config& settings, const PatchShape& shape, int64_t min_pixels,
                              int64_t max_pixels) {
  for (const auto& [key, value] : {std::pair{"patch_size", shape.patch_size},
                                   {"temporal_patch_size", shape.temporal_size},
                                   {"merge_size", shape.merge_size}}) {
    if (settings.size(key, value) != value) {
      settings.refuse(key, fmt::format("the vision_config of config.json has {}", value));
    }
  }
  const Config size = read_size_setting(settings, "size", {"shortest_edge", "longest_edge"});
  return {.token_side = shape.token_side(),
          .min_pixels = read_pixel_bound(size, "shortest_edge", min_pixels),
          .max_pixels = read_pixel_bound(size, "longest_edge", max_pixels)};
}

PixelBudget with_pixel_keys(const PixelBudget& budget, const Config& settings) {
  return {.token_side = budget.token_side,
          .min_pixels = read_pixel_bound(settings, "min_pixels", budget.min_pixels),
          .max_pixels = read_pixel_bound(settings, "max_pixels", budget.max_pixels)};
}

ProcessorConstants grid_constants(const ImageSettings& images, const PatchShape& shape) {
  return images.constants({{"patch_size", {static_cast<float>(shape.patch_size)}},
                           {"temporal_patch_size", {static_cast<float>(shape.temporal_size)}},
                           {"merge_size", {static_cast<float>(shape.merge_size)}}});
}

MediaPlan plan_grid(const PatchShape& shape, ImageSize size, int frames, TokenId placeholder,
                    int max_rows) {
  const MediaPlan::Block block{.grid_height = size.height / shape.token_side(),
                               .grid_width = size.width / shape.token_side()};
  const int blocks = (frames - 1) / shape.temporal_size + 1;
  const int64_t rows = int64_t{blocks} * block.grid_height * block.grid_width;
  if (rows > max_rows) {
    const bool moves = frames > 1;
    throw bad_value("",
                    "the {0} needs {1} tokens {2}at {3}x{4}, but this server takes at most {5} for "
                    "one {0}; lower {6}max_pixels in mm_processor_kwargs, or raise the server's "
                    "--max-model-len or the max_pixels of its --mm-processor-kwargs",
                    moves ? "video" : "image", rows,
                    moves ? fmt::format("for {} frames ", frames) : "", size.width, size.height,
                    max_rows, moves ? "fps or " : "");
  }
  return {.frames = frames,
          .size = size,
          .placeholder = placeholder,
          .blocks = std::vector<MediaPlan::Block>(blocks, block),
          .grid_positions = true,
          .frames_per_block = shape.temporal_size};
}

}  // namespace foveal
