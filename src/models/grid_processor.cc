#include "models/grid_processor.h"

#include <utility>

#include "base/error.h"

namespace foveal {
namespace {

Config find_video_settings(const std::filesystem::path& folder, const Config& fallback) {
  const Config processor = Config::read_if_present(folder / "processor_config.json");
  if (processor.has("video_processor")) return processor.child("video_processor");
  const std::filesystem::path path = folder / "video_preprocessor_config.json";
  return std::filesystem::exists(path) ? Config::read(path) : fallback;
}

int64_t read_pixel_bound(const Config& settings, const char* key, const char* size_key,
                         int64_t fallback) {
  const int64_t pixels = settings.integer(key, settings.child("size").integer(size_key, fallback));
  if (pixels < 1) settings.refuse(settings.has(key) ? key : "size", "pixel counts must be above 0");
  return pixels;
}

}  // namespace

Config read_video_settings(const std::filesystem::path& folder, const ImageSettings& images) {
  Config clips = find_video_settings(folder, images.config);
  for (const auto& [key, colours] : {std::pair{"image_mean", images.normalization.mean},
                                     {"image_std", images.normalization.deviation}}) {
    const std::vector<double> values = clips.numbers(key);
    for (size_t i = 0; i < colours.size() && !values.empty(); ++i) {
      if (static_cast<float>(values[i % values.size()]) != colours[i]) {
        clips.refuse(key, "foveal normalizes clips as it does images, so the two must agree");
      }
    }
  }
  return clips;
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
  return {.token_side = shape.token_side(),
          .min_pixels = read_pixel_bound(settings, "min_pixels", "shortest_edge", min_pixels),
          .max_pixels = read_pixel_bound(settings, "max_pixels", "longest_edge", max_pixels)};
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
          .grid_positions = true};
}

}  // namespace foveal
