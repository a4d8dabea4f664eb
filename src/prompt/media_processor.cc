#include "prompt/media_processor.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace foveal {
namespace {

constexpr int64_t kMostPixels = int64_t{1} << 31;

void require_object(const Json& value, const std::string& field) {
  if (!value.is_object()) {
    throw RequestError(RequestError::Kind::kBadSchema, field, "must be an object, not a {}",
                       value.type_name());
  }
}

int64_t pixel_count(const Json& value, const std::string& field) {
  const double count = value.is_number() ? value.get<double>() : 0;
  if (count < 1 || count > kMostPixels) {
    throw bad_value(field, "must be a number of pixels from 1 to {}", kMostPixels);
  }
  return static_cast<int64_t>(count);
}

bool switch_value(const Json& value, const std::string& field) {
  if (!value.is_boolean()) throw bad_value(field, "must be true or false");
  return value.get<bool>();
}

int whole_number(const Json& value, const std::string& field, int most) {
  const double number = value.is_number() ? value.get<double>() : 0;
  if (number < 1 || number > most || number != static_cast<int>(number)) {
    throw bad_value(field, "must be a whole number from 1 to {}", most);
  }
  return static_cast<int>(number);
}

/// Reads `key` if it is a setting for cutting a picture into parts, and says whether it is.
bool read_cutting(const std::string& key, const Json& value, const std::string& field,
                  ProcessorOptions& options) {
  constexpr int kLargestCrop = 1 << 16;
  constexpr int kMostCrops = 64;
  if (key == "do_image_splitting") {
    options.do_image_splitting = switch_value(value, field);
  } else if (key == "do_pan_and_scan") {
    options.do_pan_and_scan = switch_value(value, field);
  } else if (key == "pan_and_scan_min_crop_size") {
    options.pan_and_scan_min_crop_size = whole_number(value, field, kLargestCrop);
  } else if (key == "pan_and_scan_max_num_crops") {
    options.pan_and_scan_max_num_crops = whole_number(value, field, kMostCrops);
  } else if (key == "pan_and_scan_min_ratio_to_activate") {
    if (!value.is_number()) throw bad_value(field, "must be a number");
    options.pan_and_scan_min_ratio_to_activate = value.get<double>();
  } else {
    return false;
  }
  return true;
}

/// Settings that concern only video, so cannot change what becomes of a picture.
bool concerns_video(const std::string& key) {
  return key == "fps" || key == "num_frames" || key == "do_sample_frames" || key == "videos_kwargs";
}

[[noreturn]] void refuse(const std::string& field, const std::string& key, const char* supported) {
  throw bad_value(field, "{} is not supported; use {}", quote(key), supported);
}

void read_size(const Json& size, const std::string& field, ProcessorOptions& options) {
  require_object(size, field);
  for (const auto& [key, value] : size.items()) {
    if (value.is_null()) continue;
    if (key == "shortest_edge") {
      options.min_pixels = pixel_count(value, field + ".shortest_edge");
    } else if (key == "longest_edge") {
      options.max_pixels = pixel_count(value, field + ".longest_edge");
    } else {
      refuse(field, key, "shortest_edge and longest_edge, which count pixels");
    }
  }
}

/// `min_pixels` and `max_pixels` win over `size`, as in transformers.
void read_level(const Json& kwargs, const std::string& field, bool outermost,
                ProcessorOptions& options) {
  require_object(kwargs, field);
  if (kwargs.contains("size") && !kwargs["size"].is_null()) {
    read_size(kwargs["size"], field + ".size", options);
  }
  for (const auto& [key, value] : kwargs.items()) {
    if (value.is_null() || key == "size" || concerns_video(key)) continue;
    if (read_cutting(key, value, fmt::format("{}.{}", field, key), options)) continue;
    if (key == "min_pixels") {
      options.min_pixels = pixel_count(value, field + ".min_pixels");
    } else if (key == "max_pixels") {
      options.max_pixels = pixel_count(value, field + ".max_pixels");
    } else if (key != "images_kwargs" || !outermost) {
      refuse(field, key, "min_pixels, max_pixels, size, do_pan_and_scan or do_image_splitting");
    }
  }
}

}  // namespace

ProcessorOptions ProcessorOptions::with(const ProcessorOptions& request) const {
  ProcessorOptions merged = *this;
  const auto take = [&](auto... members) {
    ((request.*members ? void(merged.*members = request.*members) : void()), ...);
  };
  if (request.fps || request.num_frames) {  // They are two ways to say one thing.
    merged.fps = request.fps;
    merged.num_frames = request.num_frames;
  }
  using Self = ProcessorOptions;
  take(&Self::min_pixels, &Self::max_pixels, &Self::do_pan_and_scan,
       &Self::pan_and_scan_min_crop_size, &Self::pan_and_scan_max_num_crops,
       &Self::pan_and_scan_min_ratio_to_activate, &Self::do_image_splitting,
       &Self::video_min_pixels, &Self::video_max_pixels, &Self::do_sample_frames);
  return merged;
}

FrameIndices MediaProcessor::sample_frames(const ClipInfo& /*clip*/,
                                           const ProcessorOptions& /*request*/) const {
  throw bad_value("", "this model takes no video");
}

MediaPlan MediaProcessor::plan_video(const ClipInfo& /*clip*/, const FrameIndices& /*frames*/,
                                     const ProcessorOptions& /*request*/) const {
  throw bad_value("", "this model takes no video");
}

ProcessorOptions parse_processor_options(const Json& kwargs, const std::string& field) {
  ProcessorOptions options;
  read_level(kwargs, field, true, options);
  if (kwargs.contains("images_kwargs") && !kwargs["images_kwargs"].is_null()) {
    read_level(kwargs["images_kwargs"], field + ".images_kwargs", false, options);
  }
  if (options.min_pixels && options.max_pixels && *options.min_pixels > *options.max_pixels) {
    throw bad_value(field, "min_pixels ({}) must not exceed max_pixels ({})", *options.min_pixels,
                    *options.max_pixels);
  }
  return options;
}

}  // namespace foveal
