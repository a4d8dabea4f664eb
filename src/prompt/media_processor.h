#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "media/image/image.h"
#include "prompt/media_plan.h"

namespace foveal {

/// Settings that a model's weights fix, such as `patch_size` or `image_mean`, by name.
using ProcessorConstants = std::map<std::string, std::vector<float>>;

/// Two more entries there, each a single number, which Gemma 4's processor takes and others refuse:
/// the tokens of an image, and those of a video's frame.
inline constexpr const char* kImageSoftTokens = "max_soft_tokens";
inline constexpr const char* kVideoSoftTokens = "videos_kwargs.max_soft_tokens";

/// The largest `max_patches`.
constexpr int kMostTiles = 128;

/// The settings of `--mm-processor-kwargs`, or of a request's `mm_processor_kwargs`.
struct ProcessorOptions {
  std::optional<int64_t> min_pixels;
  std::optional<int64_t> max_pixels;

  std::optional<bool> do_pan_and_scan;  // Gemma's crops of long images.
  std::optional<int> pan_and_scan_min_crop_size;
  std::optional<int> pan_and_scan_max_num_crops;
  std::optional<double> pan_and_scan_min_ratio_to_activate;
  std::optional<bool> do_image_splitting;  // SmolVLM's tiles.
  std::optional<bool> crop_to_patches;     // InternVL's tiles, and bounds on their number.
  std::optional<int> min_patches;
  std::optional<int> max_patches;
  /// OpenAI's `detail: low`: an image, or a frame, takes at most the tokens of 512×512 pixels.
  bool low_detail = false;

  /// For videos. Whether their pixel counts cover one frame or all together is the family's rule.
  std::optional<int64_t> video_min_pixels;
  std::optional<int64_t> video_max_pixels;
  bool video_max_is_total = false;  // It was given as `total_pixels`, and so covers all frames.
  std::optional<double> fps;
  std::optional<int> num_frames;
  std::optional<bool> do_sample_frames;
  std::optional<int> min_frames;  // Qwen's bounds on the frames that its rate gives.
  std::optional<int> max_frames;
  std::optional<int> max_duration;  // GLM's: a longer video gets only as many frames.

  std::optional<bool> do_resize;
  std::optional<bool> video_do_resize;
  std::optional<Resampling> resample;
  std::optional<Resampling> video_resample;
  ProcessorConstants constants;  // They may only repeat the model's own.

  /// Returns these options, overridden by those that `request` sets.
  ProcessorOptions with(const ProcessorOptions& request) const;
};

/// What planning needs to know of a video. Frame i is the image shown at i / fps seconds.
struct ClipInfo {
  ImageSize size;  // Upright.
  int frames = 0;
  double fps = 0;
  double seconds = 0;
};

/// The frames of a video that the model will see. Sampling happens once, before planning.
using FrameIndices = std::vector<int>;

/// Throws RequestError, naming the key under `field`, for a bad value or an unsupported key.
ProcessorOptions parse_processor_options(const Json& kwargs, const std::string& field);

/// A request's `mm_processor_kwargs`, in which a setting of videos may be a list with an entry for
/// each video, as qwen_vl_utils writes `fps`.
struct RequestProcessorOptions {
  ProcessorOptions common;
  std::vector<ProcessorOptions> of_videos;  // Empty if there is no such list.
};

/// Throws like `parse_processor_options`, also for a list whose length is neither 1 nor `videos`.
RequestProcessorOptions parse_request_options(const Json& kwargs, const std::string& field,
                                              size_t videos);

/// How a model family lays images out in a prompt. It is immutable, so threads may share it.
class MediaProcessor {
 public:
  virtual ~MediaProcessor() = default;

  /// The token that a chat template writes for an image, which the plan's blocks replace.
  virtual std::string image_marker() const = 0;

  /// The marker with the tokens around it, for a template that takes content as a string.
  virtual std::string image_text() const = 0;

  /// Returns the plan under the server's options as overridden by `request`. Throws RequestError,
  /// without a field, for an image that the model cannot take or that would exceed `max_rows`.
  virtual MediaPlan plan_image(ImageSize size, const ProcessorOptions& request) const = 0;

  /// Returns the MediaItem's pixels for `image`, or for one video frame, of the size planned for.
  virtual std::vector<uint8_t> prepare(Image image, const MediaPlan& plan) const = 0;

  /// As `image_marker` and `image_text`; empty for a model that takes no video.
  virtual std::string video_marker() const { return ""; }
  virtual std::string video_text() const { return ""; }

  /// Whether the model's template knows no video parts, and so gets `video_text` as a text part.
  virtual bool writes_video_as_text() const { return false; }

  /// Returns the frames that transformers' processor would sample, in order, without the repeats
  /// that only pad a temporal patch. Never empty.
  virtual FrameIndices sample_frames(const ClipInfo& clip, const ProcessorOptions& request) const;

  /// Returns the plan for exactly these frames, timed by `clip.fps`. Its `frames` is unpadded: the
  /// encoder itself repeats the last frame to fill a temporal patch. Throws like `plan_image`.
  virtual MediaPlan plan_video(const ClipInfo& clip, const FrameIndices& frames,
                               const ProcessorOptions& request) const;

  /// The server's options. For a model that takes no video, they also say how many of a video's
  /// frames it sees as images.
  virtual const ProcessorOptions& server_options() const = 0;

  /// The most rows that any image, or any piece of a video, has. The encoder's memory is reserved
  /// for this many.
  virtual int max_rows() const = 0;
};

}  // namespace foveal
