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

/// Returns whether `key` is a setting for cropping or tiling an image, and if so reads it.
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

/// Returns whether `key` is a setting for sampling a video's frames, and if so reads it.
bool read_frame_sampling(const std::string& key, const Json& value, const std::string& field,
                         ProcessorOptions& options) {
  constexpr int kMostSampledFrames = 1 << 16;
  if (key == "do_sample_frames") {
    options.do_sample_frames = switch_value(value, field);
  } else if (key == "num_frames") {
    options.num_frames = whole_number(value, field, kMostSampledFrames);
  } else if (key == "fps") {
    options.fps = value.is_number() ? value.get<double>() : 0;
    if (*options.fps <= 0) throw bad_value(field, "must be a number of frames a second, above 0");
  } else {
    return false;
  }
  return true;
}

[[noreturn]] void refuse(const std::string& field, const std::string& key,
                         std::string_view supported) {
  throw bad_value(field, "{} is not supported; use {}", quote(key), supported);
}

/// Which media one level of `mm_processor_kwargs` applies to. The top level applies to both.
struct KwargsScope {
  bool images = false;
  bool videos = false;

  void set_min_pixels(int64_t pixels, ProcessorOptions& options) const {
    if (images) options.min_pixels = pixels;
    if (videos) options.video_min_pixels = pixels;
  }

  void set_max_pixels(int64_t pixels, ProcessorOptions& options) const {
    if (images) options.max_pixels = pixels;
    if (videos) options.video_max_pixels = pixels;
  }

  std::string supported() const {
    return fmt::format("{}{}min_pixels, max_pixels or size",
                       images ? "do_pan_and_scan, do_image_splitting, " : "",
                       videos ? "fps, num_frames, do_sample_frames, " : "");
  }
};

void read_size(const Json& size, const std::string& field, KwargsScope scope,
               ProcessorOptions& options) {
  require_object(size, field);
  for (const auto& [key, value] : size.items()) {
    if (value.is_null()) continue;
    if (key == "shortest_edge") {
      scope.set_min_pixels(pixel_count(value, field + ".shortest_edge"), options);
    } else if (key == "longest_edge") {
      scope.set_max_pixels(pixel_count(value, field + ".longest_edge"), options);
    } else {
      refuse(field, key, "shortest_edge and longest_edge, which count pixels");
    }
  }
}

bool has_value_for(const Json& kwargs, const char* key) {
  return kwargs.contains(key) && !kwargs[key].is_null();
}

/// `min_pixels` and `max_pixels` win over `size`, as in transformers.
void read_level(const Json& kwargs, const std::string& field, KwargsScope scope,
                ProcessorOptions& options) {
  require_object(kwargs, field);
  if (has_value_for(kwargs, "size")) read_size(kwargs["size"], field + ".size", scope, options);
  for (const auto& [key, value] : kwargs.items()) {
    const bool nests = key == "images_kwargs" || key == "videos_kwargs";
    if (value.is_null() || key == "size" || (nests && scope.images && scope.videos)) continue;
    const std::string path = fmt::format("{}.{}", field, key);
    if (scope.images && read_cutting(key, value, path, options)) continue;
    if (scope.videos && read_frame_sampling(key, value, path, options)) continue;
    if (key == "min_pixels") {
      scope.set_min_pixels(pixel_count(value, path), options);
    } else if (key == "max_pixels") {
      scope.set_max_pixels(pixel_count(value, path), options);
    } else {
      refuse(field, key, scope.supported());
    }
  }
}

void require_ordered(std::optional<int64_t> least, std::optional<int64_t> most,
                     const std::string& field) {
  if (!least || !most || *least <= *most) return;
  throw bad_value(field, "min_pixels ({}) must not exceed max_pixels ({})", *least, *most);
}

}  // namespace

ProcessorOptions ProcessorOptions::with(const ProcessorOptions& request) const {
  ProcessorOptions merged = *this;
  const auto take = [&](auto... members) {
    ((request.*members ? void(merged.*members = request.*members) : void()), ...);
  };
  if (request.fps || request.num_frames) {  // Either one replaces both of the server's.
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
  read_level(kwargs, field, {.images = true, .videos = true}, options);
  if (has_value_for(kwargs, "images_kwargs")) {
    read_level(kwargs["images_kwargs"], field + ".images_kwargs", {.images = true}, options);
  }
  if (has_value_for(kwargs, "videos_kwargs")) {
    read_level(kwargs["videos_kwargs"], field + ".videos_kwargs", {.videos = true}, options);
  }
  require_ordered(options.min_pixels, options.max_pixels, field);
  require_ordered(options.video_min_pixels, options.video_max_pixels, field);
  if (options.fps && options.num_frames) {
    throw bad_value(field, "fps and num_frames both say how many frames to take; give one");
  }
  return options;
}

}  // namespace foveal
