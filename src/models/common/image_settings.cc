#include "models/common/image_settings.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "base/error.h"

namespace foveal {
namespace {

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

ImageSettings::ImageSettings(Config settings, Resampling fallback_resampling,
                             const PixelNormalization& fallback_normalization)
    : config(std::move(settings)),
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

ProcessorConstants ImageSettings::constants(ProcessorConstants others) const {
  others["image_mean"].assign(normalization.mean.begin(), normalization.mean.end());
  others["image_std"].assign(normalization.deviation.begin(), normalization.deviation.end());
  others["rescale_factor"] = {1.0f / 255};
  return others;
}

ImageSettings read_video_settings(Config settings, const PixelNormalization& fallback,
                                  const ImageSettings& images, Resampling fallback_resampling) {
  ImageSettings clips(std::move(settings), fallback_resampling, fallback);
  constexpr const char* kProblem =
      "foveal normalizes videos as it does images, so the two must agree";
  if (clips.normalization.mean != images.normalization.mean) {
    clips.config.refuse("image_mean", kProblem);
  }
  if (clips.normalization.deviation != images.normalization.deviation) {
    clips.config.refuse("image_std", kProblem);
  }
  return clips;
}

Config read_size_setting(const Config& settings, const char* key,
                         std::initializer_list<std::string_view> known) {
  Config size = settings.child(key);
  for (const std::string& name : size.keys()) {
    // Older files repeat min_pixels and max_pixels there.
    const bool repeats = name.ends_with("_pixels") && settings.has(name.c_str());
    if (size.has(name.c_str()) && !repeats && std::ranges::count(known, name) == 0) {
      settings.refuse(key, fmt::format("this processor takes only {}", fmt::join(known, " and ")));
    }
  }
  return size;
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
  check(kPatches, options.crop_to_patches, "crop_to_patches");
  check(kPatches, options.min_patches, "min_patches");
  check(kPatches, options.max_patches, "max_patches");
}

void require_own_constants(const ProcessorOptions& options, const ProcessorConstants& own) {
  for (const auto& [name, given] : options.constants) {
    const auto found = own.find(name);
    if (found == own.end()) {
      throw bad_value("", "this model's processor has no {}; leave it out of mm_processor_kwargs",
                      name);
    }
    const std::vector<float>& value = found->second;
    if (given == value || (given.size() == 1 && value == std::vector(value.size(), given[0]))) {
      continue;
    }
    throw bad_value("", "this model's {} is {}, not {}; leave it out of mm_processor_kwargs", name,
                    fmt::join(value, ", "), fmt::join(given, ", "));
  }
}

}  // namespace foveal
