#include "prompt/media_processor.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string_view>
#include <utility>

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
  } else if (key == "crop_to_patches") {
    options.crop_to_patches = switch_value(value, field);
  } else if (key == "min_patches") {
    options.min_patches = whole_number(value, field, kMostTiles);
  } else if (key == "max_patches") {
    options.max_patches = whole_number(value, field, kMostTiles);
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
  } else if (key == "min_frames") {
    options.min_frames = whole_number(value, field, kMostSampledFrames);
  } else if (key == "max_frames") {
    options.max_frames = whole_number(value, field, kMostSampledFrames);
  } else if (key == "max_duration") {
    options.max_duration = whole_number(value, field, kMostSampledFrames);
  } else if (key == "fps") {
    options.fps = value.is_number() ? value.get<double>() : 0;
    if (*options.fps <= 0) throw bad_value(field, "must be a number of frames a second, above 0");
  } else {
    return false;
  }
  return true;
}

/// Returns whether `key` only concerns how transformers computes or returns its result, or names a
/// step that foveal always or never takes. Throws if it asks otherwise of such a step.
bool changes_nothing(const std::string& key, const Json& value, const std::string& field) {
  constexpr std::string_view kMechanics[] = {"use_fast",
                                             "backend",
                                             "device",
                                             "return_tensors",
                                             "disable_grouping",
                                             "data_format",
                                             "input_data_format",
                                             "return_metadata",
                                             "return_row_col_info",
                                             "return_mm_token_type_ids",
                                             "padding",
                                             "do_pad",
                                             "default_to_square"};
  constexpr std::pair<std::string_view, bool> kSteps[] = {
      {"do_convert_rgb", true},  {"do_rescale", true},  {"do_normalize", true},
      {"do_center_crop", false}, {"truncation", false}, {"cap_pixels_per_frame", false}};
  for (const auto& [step, is_taken] : kSteps) {
    if (key != step) continue;
    if (switch_value(value, field) == is_taken) return true;
    throw bad_value(field, "must be {}, as foveal {} takes that step", is_taken,
                    is_taken ? "always" : "never");
  }
  return std::ranges::count(kMechanics, key) > 0;
}

std::vector<float> constant_value(const Json& value, const std::string& field) {
  if (value.is_number()) return {value.get<float>()};
  if (!value.is_array() || value.size() > 3 || !std::ranges::all_of(value, &Json::is_number)) {
    throw bad_value(field, "must be a number, or one for each colour");
  }
  return value.get<std::vector<float>>();
}

/// Returns whether `key` is one of the ProcessorConstants, and if so reads it.
bool read_constant(const std::string& key, const Json& value, const std::string& field,
                   ProcessorOptions& options) {
  constexpr std::string_view kConstants[] = {
      "patch_size",     "temporal_patch_size", "merge_size",    "image_mean",         "image_std",
      "rescale_factor", "image_seq_length",    "image_seq_len", "pooling_kernel_size"};
  if (key == "max_image_size" && value.size() == 1 && value.contains("longest_edge")) {
    options.constants["max_image_size.longest_edge"] = constant_value(value.front(), field);
    return true;
  }
  if (std::ranges::count(kConstants, key) == 0) return false;
  options.constants[key] = constant_value(value, field);
  return true;
}

/// The numbers are Pillow's.
Resampling resampling_value(const Json& value, const std::string& field) {
  if (value == 1) return Resampling::kLanczos;
  if (value == 2) return Resampling::kBilinear;
  if (value == 3) return Resampling::kBicubic;
  throw bad_value(field, "must be 1 (Lanczos), 2 (bilinear) or 3 (bicubic)");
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

  void set_resizing(bool resizes, ProcessorOptions& options) const {
    if (images) options.do_resize = resizes;
    if (videos) options.video_do_resize = resizes;
  }

  void set_resampling(Resampling resampling, ProcessorOptions& options) const {
    if (images) options.resample = resampling;
    if (videos) options.video_resample = resampling;
  }

  std::string supported() const {
    return fmt::format("{}{}do_resize, resample, max_soft_tokens, min_pixels, max_pixels or size",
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
    } else if (key == "height" || key == "width") {
      options.constants["size." + key] = constant_value(value, field);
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
    if (changes_nothing(key, value, path) || read_constant(key, value, path, options)) continue;
    if (key == "do_resize") {
      scope.set_resizing(switch_value(value, path), options);
    } else if (key == "resample") {
      scope.set_resampling(resampling_value(value, path), options);
    } else if (key == "max_soft_tokens") {  // As in vLLM, at the top level it is not for videos.
      options.constants[scope.images ? kImageSoftTokens : kVideoSoftTokens] = {
          static_cast<float>(whole_number(value, path, 1 << 16))};
    } else if (key == "min_pixels") {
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

void require_one_count(bool has_fps, bool has_num_frames, const std::string& field) {
  if (!has_fps || !has_num_frames) return;
  throw bad_value(field, "fps and num_frames both say how many frames to take; give one");
}

/// Moves each list of settings in one `level` of keyword arguments into `of_videos`, an entry to
/// each.
void deal_lists(Json& level, const std::string& field, bool is_for_videos, size_t videos,
                std::vector<Json>& of_videos) {
  std::vector<const char*> keys = {"fps",        "num_frames", "do_sample_frames",
                                   "min_frames", "max_frames", "max_duration"};
  if (is_for_videos) keys.insert(keys.end(), {"min_pixels", "max_pixels", "do_resize"});
  for (const char* key : keys) {
    if (!level.contains(key) || !level[key].is_array()) continue;
    const Json list = std::exchange(level[key], nullptr);
    if (videos == 0) continue;
    if (list.size() != 1 && list.size() != videos) {
      throw bad_value(fmt::format("{}.{}", field, key),
                      "has {} entries for {} videos; give one value, or one for each", list.size(),
                      videos);
    }
    of_videos.resize(videos, Json::object());
    for (size_t i = 0; i < videos; ++i) {
      const Json& entry = list[i % list.size()];
      if (entry.is_structured() || entry.is_string()) {
        throw bad_value(fmt::format("{}.{}", field, key), "must list numbers, or true and false");
      }
      of_videos[i][key] = entry;
    }
  }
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
       &Self::video_min_pixels, &Self::video_max_pixels, &Self::do_sample_frames, &Self::min_frames,
       &Self::max_frames, &Self::max_duration, &Self::do_resize, &Self::video_do_resize,
       &Self::resample, &Self::video_resample, &Self::crop_to_patches, &Self::min_patches,
       &Self::max_patches);
  if (request.video_max_pixels) merged.video_max_is_total = request.video_max_is_total;
  for (const auto& [name, value] : request.constants) merged.constants[name] = value;
  if (request.low_detail) {  // A model that cuts images up then sees only the whole image.
    merged.low_detail = true;
    merged.do_pan_and_scan = merged.do_image_splitting = merged.crop_to_patches = false;
  }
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
  require_one_count(options.fps.has_value(), options.num_frames.has_value(), field);
  return options;
}

RequestProcessorOptions parse_request_options(const Json& kwargs, const std::string& field,
                                              size_t videos) {
  Json common = kwargs;
  std::vector<Json> of_videos;
  deal_lists(common, field, false, videos, of_videos);
  if (has_value_for(common, "videos_kwargs")) {
    deal_lists(common["videos_kwargs"], field + ".videos_kwargs", true, videos, of_videos);
  }
  RequestProcessorOptions options{.common = parse_processor_options(common, field)};
  for (const Json& level : of_videos) {
    ProcessorOptions& own = options.of_videos.emplace_back();
    read_level(level, field, {.videos = true}, own);
    require_one_count(own.fps || options.common.fps, own.num_frames || options.common.num_frames,
                      field);
  }
  return options;
}

}  // namespace foveal
