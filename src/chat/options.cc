#include "chat/options.h"

#include <algorithm>

#include "chat/request/field.h"

namespace foveal {
namespace {

std::array<uint8_t, 3> parse_color(const Field& field) {
  std::array<uint8_t, 3> color{};
  if (field.size() != color.size()) {
    throw bad_value(field.path(), "must list red, green and blue, not {} values", field.size());
  }
  for (size_t i = 0; i < color.size(); ++i) {
    const int level = field.item(i).integer();
    if (level < 0 || level > 255) {
      throw bad_value(field.item(i).path(), "must be from 0 to 255, not {}", level);
    }
    color[i] = static_cast<uint8_t>(level);
  }
  return color;
}

int parse_frame_number(const Field& field, int least) {
  constexpr int kMost = 1 << 22;
  const int number = field.integer();
  if (number < least || number > kMost) {
    throw bad_value(field.path(), "must be from {} to {}, not {}", least, kMost, number);
  }
  return number;
}

/// A rate or a duration. -1 unsets it.
std::optional<double> parse_measure(const Field& field) {
  constexpr double kLeast = 1e-3;
  constexpr double kMost = 1e6;
  const double number = field.wide_number();
  if (number == -1) return std::nullopt;
  if (number < kLeast || number > kMost) {
    throw bad_value(field.path(), "must be from {} to {}, not {}", kLeast, kMost, number);
  }
  return number;
}

std::vector<int> parse_frame_indices(const Field& field) {
  std::vector<int> indices;
  indices.reserve(field.size());
  for (size_t i = 0; i < field.size(); ++i) {
    indices.push_back(parse_frame_number(field.item(i), indices.empty() ? 0 : indices.back()));
  }
  return indices;
}

/// Says whether `key` is a setting for images.
bool read_image_setting(std::string_view key, const Field& value, DecodeOptions& image) {
  if (key == "rgba_background_color") {
    image.background = parse_color(value);
  } else if (key == "convert_to_srgb") {
    image.convert_to_srgb = value.boolean();
  } else if (key == "animation_as_video") {
    image.animation_as_video = value.boolean();
  } else {
    return false;
  }
  return true;
}

/// Says whether `key` is a setting for video.
bool read_video_setting(std::string_view key, const Field& value, VideoOptions& video) {
  if (key == "num_frames") {
    video.num_frames =
        value.integer() == -1 ? VideoOptions::kAllFrames : parse_frame_number(value, 1);
  } else if (key == "fps") {
    video.fps = parse_measure(value);
  } else if (key == "min_frames") {
    video.min_frames = parse_frame_number(value, 1);
  } else if (key == "max_frames") {
    video.max_frames = parse_frame_number(value, 1);
  } else if (key == "max_duration") {
    video.max_duration = parse_measure(value);
  } else if (key == "frames_indices") {
    video.frames_indices = value.size() == 0
                               ? nullptr
                               : std::make_shared<std::vector<int>>(parse_frame_indices(value));
  } else if (key == "total_num_frames") {
    video.total_num_frames = parse_frame_number(value, 1);
  } else if (key == "duration") {
    video.duration = parse_measure(value);
  } else if (key == "do_sample_frames") {
    video.do_sample_frames = value.boolean();
  } else if (key == "frames_as_images") {
    video.frames_as_images = value.boolean();
  } else {  // These choose among vLLM's decoders.
    return key == "backend" || key == "video_backend" || key == "frame_recovery";
  }
  return true;
}

/// Takes text such as "1-3,7", a page's number, or a list of either.
std::vector<PageRange> parse_pages(const Field& field) {
  const auto text_of = [](const Field& item) {
    return item.is_number() ? std::to_string(item.integer()) : std::string(item.text());
  };
  std::string text = field.is_list() ? "" : text_of(field);
  for (size_t i = 0; field.is_list() && i < field.size(); ++i) {
    text.append(i > 0 ? "," : "").append(text_of(field.item(i)));
  }
  try {
    return parse_page_ranges(text);
  } catch (const RequestError& error) {
    throw error.at(field.path());
  }
}

}  // namespace

void apply_pdf_kwargs(const Field& kwargs, PdfOptions& pdf) {
  constexpr double kMostDpi = 2400;
  for (const auto& [key, value] : kwargs.members()) {
    if (!value) continue;
    if (key == "pages") {
      pdf.pages = std::make_shared<const std::vector<PageRange>>(parse_pages(value));
      pdf.missing_pages = MissingPages::kRefuse;
    } else if (key == "dpi") {
      pdf.dpi = value.wide_number();
      if (pdf.dpi < 1 || pdf.dpi > kMostDpi) {
        throw bad_value(value.path(), "must be from 1 to {}, not {}", kMostDpi, pdf.dpi);
      }
    } else {
      throw bad_value(value.path(), "is not supported; pdf takes dpi and pages");
    }
  }
}

void limit_file_sizes(const Field& kwargs, FileSizeLimits& limits) {
  const auto lower = [](const Field& given, uint64_t& bytes) {
    constexpr double kMostMegabytes = 1 << 30;
    const double megabytes = given ? given.wide_number() : 0;
    if (megabytes < 0) throw bad_value(given.path(), "must be at least 0, not {}", megabytes);
    if (megabytes == 0 || megabytes > kMostMegabytes) return;
    bytes = std::min(bytes, static_cast<uint64_t>(megabytes * (1 << 20)));
  };
  lower(kwargs["image"]["max_filesize_mb"], limits.image_bytes);
  lower(kwargs["video"]["max_filesize_mb"], limits.video_bytes);
}

void apply_media_io_kwargs(const Json& kwargs, const std::string& field, DecodeOptions& image,
                           VideoOptions& video) {
  const Field root(kwargs, field);
  if (root["video"]["num_frames"]) video.fps.reset();  // Unless it is given again.
  for (const auto& [kind, settings] : root.members()) {
    if (kind == "pdf") continue;
    for (const auto& [key, value] : settings.members()) {
      if (!value || (kind == "video" && read_video_setting(key, value, video))) continue;
      if (key == "max_filesize_mb" && (kind == "image" || kind == "video")) continue;
      if (kind == "image" && read_image_setting(key, value, image)) continue;
      throw bad_value(
          value.path(),
          "is not supported; pdf takes dpi and pages, image takes "
          "max_filesize_mb, rgba_background_color, convert_to_srgb and animation_as_video, and "
          "video takes "
          "max_filesize_mb, num_frames, fps, min_frames, max_frames, max_duration, frames_indices, "
          "total_num_frames, duration, do_sample_frames and frames_as_images");
    }
  }
}

}  // namespace foveal
