#include "models/image_settings.h"

#include <algorithm>
#include <vector>

#include "base/error.h"

namespace foveal {
namespace {

/// Newer versions of transformers nest the settings in processor_config.json.
Config find_image_settings(const std::filesystem::path& folder) {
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

/// The numbers are Pillow's.
Resampling read_resample_setting(const Config& config, Resampling fallback) {
  if (!config.has("resample")) return fallback;
  const int64_t filter = config.integer("resample");
  if (filter == 1) return Resampling::kLanczos;
  if (filter == 2) return Resampling::kBilinear;
  if (filter == 3) return Resampling::kBicubic;
  config.refuse("resample", "foveal has 1 (Lanczos), 2 (bilinear) and 3 (bicubic)");
}

std::array<float, 3> read_colour_setting(const Config& config, const char* key,
                                         const std::array<float, 3>& fallback) {
  std::vector<double> values = config.numbers(key, {fallback[0], fallback[1], fallback[2]});
  if (values.size() == 1) values = {values[0], values[0], values[0]};
  if (values.size() != 3) config.refuse(key, "it must have three entries");
  return {static_cast<float>(values[0]), static_cast<float>(values[1]),
          static_cast<float>(values[2])};
}

}  // namespace

ImageSettings::ImageSettings(const std::filesystem::path& folder, Resampling fallback_resampling,
                             const PixelNormalization& fallback_normalization)
    : config(find_image_settings(folder)),
      resampling(read_resample_setting(config, fallback_resampling)),
      normalization{read_colour_setting(config, "image_mean", fallback_normalization.mean),
                    read_colour_setting(config, "image_std", fallback_normalization.deviation)} {
  for (const char* step : {"do_resize", "do_rescale", "do_normalize"}) {
    if (!config.flag(step, true)) config.refuse(step, "foveal always takes that step");
  }
  if (static_cast<float>(config.number("rescale_factor", 1.0 / 255)) != 1.0f / 255) {
    config.refuse("rescale_factor", "foveal always divides by 255");
  }
  if (std::ranges::min(normalization.deviation) <= 0) {
    config.refuse("image_std", "its entries must be above 0");
  }
}

void refuse_other_image_options(const ProcessorOptions& options,
                                std::initializer_list<ImageOption> supported) {
  const auto check = [&](ImageOption option, const auto& value, const char* name) {
    if (value.has_value() && std::ranges::count(supported, option) == 0) {
      throw bad_value(
          "", "this model's image processor has no {}; leave it out of mm_processor_kwargs", name);
    }
  };
  using enum ImageOption;
  check(kMinPixels, options.min_pixels, "min_pixels or size.shortest_edge");
  check(kMaxPixels, options.max_pixels, "max_pixels or size.longest_edge");
  check(kPanAndScan, options.do_pan_and_scan, "do_pan_and_scan");
  check(kPanAndScan, options.pan_and_scan_min_crop_size, "pan_and_scan_min_crop_size");
  check(kPanAndScan, options.pan_and_scan_max_num_crops, "pan_and_scan_max_num_crops");
  check(kPanAndScan, options.pan_and_scan_min_ratio_to_activate,
        "pan_and_scan_min_ratio_to_activate");
  check(kSplitting, options.do_image_splitting, "do_image_splitting");
}

}  // namespace foveal
