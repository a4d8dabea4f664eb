#include "chat/media/clip.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

#include "base/error.h"
#include "media/image/cost.h"
#include "media/source/base64.h"
#include "net/url.h"
#include "prompt/clip_rules.h"

namespace foveal {
namespace {

constexpr int kAllFrames = VideoOptions::kAllFrames;
constexpr double kDefaultListedFps = 1;  // These two are vLLM's.
constexpr double kDefaultSamplingFps = 2;

/// Returns the frame count `count`, clamped to the bounds of `media_io_kwargs`.
int bounded_count(int count, const ClipInfo& clip, std::optional<double> sampling_fps,
                  const VideoOptions& video) {
  count = std::max(count, std::min(video.min_frames, clip.frames));
  count = std::min({count, video.num_frames.value_or(kAllFrames), video.max_frames,
                    video.server_num_frames.value_or(kAllFrames)});
  if (!video.max_duration || clip.seconds <= *video.max_duration) return count;
  const double most = *video.max_duration * sampling_fps.value_or(kDefaultSamplingFps);
  return static_cast<int>(std::clamp<double>(most, 1, count));
}

/// Returns the model's own sampling, or evenly spaced frames if `media_io_kwargs` alters the count.
FrameIndices choose_frames(const ClipReader& reader, const ClipInfo& clip,
                           ProcessorOptions processing, const VideoOptions& video) {
  const bool processor_has_say = processing.fps || processing.num_frames;
  if (video.fps && !processor_has_say) {
    processing.fps = video.fps;
    processing.do_sample_frames = true;
  }
  if (!processing.do_sample_frames && !processor_has_say) {
    processing.do_sample_frames = video.do_sample_frames;
  }
  FrameIndices frames = reader.sample_frames(clip, processing);

  int count = static_cast<int>(frames.size());
  const bool is_counted = video.num_frames.value_or(kAllFrames) != kAllFrames;
  if (is_counted && !processing.fps && !processing.num_frames) count = clip.frames;
  if (video.fps && processor_has_say && video.fps != processing.fps) {  // The lower rate wins.
    count = static_cast<int>(std::clamp<double>(clip.seconds * *video.fps, 1, count));
  }
  count = bounded_count(count, clip, processing.fps, video);
  if (count == std::ssize(frames)) return frames;
  return evenly_spaced_frames(clip.frames, count);
}

/// Runs `work`, and names the frame in what it throws.
template <class Work>
auto on_listed_frame(size_t index, const Work& work) {
  try {
    return work();
  } catch (const RequestError& error) {
    throw bad_value("", "frame {} of the list: {}", index, error.what());
  }
}

void require_one_size(ImageSize size, ImageSize first) {
  if (size == first) return;
  throw bad_value("", "it is {}x{}, but the first is {}x{}; send frames of one size", size.width,
                  size.height, first.width, first.height);
}

void require_few_frames(size_t frames, const VideoLimits& limits) {
  if (std::cmp_less_equal(frames, limits.max_frames)) return;
  throw bad_value("", "the video has over {} frames; send fewer, or raise FOVEAL_MAX_VIDEO_FRAMES",
                  limits.max_frames);
}

/// Returns the index of each of `count` listed frames in the video that `source` (at `field`)
/// describes, and fills in `info`. If nothing else gives a rate, the list has `sampling_fps`.
FrameIndices place_frames(int count, const VideoOptions& source, std::optional<double> sampling_fps,
                          const std::string& field, ClipInfo& info) {
  const int total = std::max(source.total_num_frames.value_or(count), count);
  FrameIndices places =
      source.frames_indices ? *source.frames_indices : evenly_spaced_frames(total, count);
  if (std::ssize(places) != count) {
    throw bad_value(field + ".frames_indices", "has {} entries for {} frames; give one for each",
                    places.size(), count);
  }
  info.frames = source.total_num_frames.value_or(places.back() + 1);
  if (places.back() >= info.frames) {
    throw bad_value(field + ".total_num_frames", "is {}, but the list reaches frame {}",
                    info.frames, places.back());
  }
  constexpr double kLeastFps = 1e-3;
  constexpr double kMostFps = 1e6;
  info.fps = source.fps.value_or(
      source.duration ? info.frames / *source.duration
                      : std::clamp(sampling_fps.value_or(kDefaultListedFps), kLeastFps, kMostFps));
  info.seconds = source.duration.value_or(info.frames / info.fps);
  return places;
}

/// Returns the index in `places` of the frame nearest to each of `wanted`, without repeats.
std::vector<int> nearest_listed(const FrameIndices& wanted, const FrameIndices& places) {
  std::vector<int> picks;
  for (const int frame : wanted) {
    auto near = std::lower_bound(places.begin(), places.end() - 1, frame);
    if (near != places.begin() && frame - *(near - 1) <= *near - frame) --near;
    const auto pick = static_cast<int>(near - places.begin());
    if (picks.empty() || picks.back() != pick) picks.push_back(pick);
  }
  return picks;
}

/// Chooses which of `count` listed frames the model sees. A list counts as already sampled, unless
/// `do_sample_frames`, `num_frames` or an `fps` below the list's asks for the model's sampling.
void pick_listed(int count, const ClipReader& reader, ProcessorOptions processing,
                 const VideoOptions& source, const std::string& field, SampledClip& clip) {
  const FrameIndices places = place_frames(count, source, processing.fps, field, clip.info);
  const ClipInfo& info = clip.info;
  const bool asks_for_fewer =
      processing.num_frames || (processing.fps && *processing.fps * info.seconds < count - 1);
  std::vector<int> picks = evenly_spaced_frames(count, count);
  const bool is_whole_clip = places == picks && info.frames == count;
  if (processing.do_sample_frames.value_or(source.do_sample_frames.value_or(asks_for_fewer))) {
    processing.do_sample_frames = true;
    const FrameIndices wanted = reader.sample_frames(info, processing);
    picks = is_whole_clip ? wanted : nearest_listed(wanted, places);
  }
  const int picked = static_cast<int>(picks.size());
  const int kept =
      std::min(bounded_count(picked, info, processing.fps, source), std::max(picked, count));
  clip.picks = kept == picked ? std::move(picks) : evenly_spaced_frames(count, kept);
  for (const int pick : clip.picks) clip.frames.push_back(places[pick]);
}

/// Reads a frame list's base64 images into `clip.images`, and their size from their headers.
void read_listed_images(std::string_view url, const DecodeOptions& decoding,
                        const VideoLimits& limits, SampledClip& clip) {
  url = url.substr(0, url.find_last_not_of(", \t\r\n") + 1);
  require_few_frames(std::ranges::count(url, ','), limits);
  for (size_t comma = url.find(','); comma != url.npos;) {
    const size_t start = comma + 1;
    comma = url.find(',', start);
    const std::string_view text = trimmed(url.substr(start, comma - start));
    if (text.empty()) continue;
    if (limits.cancelled()) throw bad_value("", "the frames' reading was cancelled");
    on_listed_frame(clip.images.size(), [&] {
      const auto [size, decoding_bytes] =
          read_image_cost(clip.images.emplace_back(decode_base64(text)), decoding);
      clip.decoding_bytes = std::max(clip.decoding_bytes, decoding_bytes);
      if (clip.images.size() == 1) clip.info.size = size;
      require_one_size(size, clip.info.size);
    });
  }
  if (clip.images.empty()) {
    throw bad_value("", "the list has no frames; write it as data:video/jpeg;base64,FRAME,FRAME");
  }
}

/// Applies a part's `resized_width` and `resized_height` to the planned size and memory.
void resize_clip(std::optional<ImageSize> resized, SampledClip& clip) {
  if (!resized) return;
  clip.decoding_bytes += rgb_bytes(*resized) + resizing_bytes(clip.info.size, *resized);
  clip.sent_size = std::exchange(clip.info.size, *resized);
}

}  // namespace

Digest SampledClip::key(const MediaPlan& plan, const DecodeOptions& decoding) const {
  Sha256 hash;
  const auto add_text = [&](std::string_view text) { hash.add(text.size()).add_bytes(text); };
  add_text("clip");
  add_text(file);
  hash.add(images.size());
  for (const std::string& image : images) add_text(image);
  if (!decoded.empty()) {
    for (const int pick : picks) decoded[pick].add_to(hash);
  }
  for (const int frame : frames) hash.add(frame);
  for (const int pick : picks) hash.add(pick);
  // The plan's timestamps and positions follow from these.
  hash.add(std::bit_cast<uint64_t>(info.fps)).add(std::bit_cast<uint64_t>(info.seconds));
  hash.add(info.frames);
  hash.add(plan.resampling);
  hash.add(decoding.background).add(decoding.convert_to_srgb);
  return hash.add(info.size).add(plan.size).add(plan.frames).add(plan.scaled).finish();
}

bool is_frame_list(std::string_view url) {
  constexpr std::string_view kStart = "data:video/jpeg";
  return ascii_lowercase(trimmed(url).substr(0, kStart.size())) == kStart;
}

SampledClip ClipReader::sample_file(std::string& file) const {
  const VideoInfo found = probe_video(file, limits);
  const ClipInfo info{found.size, found.frames, found.fps, found.frames / found.fps};
  FrameIndices frames = choose_frames(*this, info, settings->processing, settings->video);
  // The decoder has a copy of the file, and its frames are copied here.
  const uint64_t decoding_bytes = found.decoding_bytes + file.size() + rgb_bytes(info.size);
  SampledClip clip{.info = info,
                   .frames = std::move(frames),
                   .file = std::move(file),
                   .decoding_bytes = decoding_bytes};
  resize_clip(settings->resized, clip);
  return clip;
}

SampledClip ClipReader::read_frame_list(std::string_view url) const {
  SampledClip clip;
  read_listed_images(url, settings->decoding, limits, clip);
  pick_listed(static_cast<int>(clip.images.size()), *this, settings->processing, settings->video,
              "media_io_kwargs.video", clip);
  resize_clip(settings->resized, clip);
  return clip;
}

SampledClip ClipReader::take_frames(const DecodedMedia& media, const std::string& field) const {
  if (media.frames.empty()) throw bad_value("", "the video has no frames");
  require_few_frames(media.frames.size(), limits);
  SampledClip clip{.info = {.size = media.frames[0].size}, .decoded = media.frames};
  const int count = static_cast<int>(media.frames.size());
  for (int i = 0; i < count; ++i) {
    on_listed_frame(i, [&] {
      media.frames[i].check(settings->decoding);
      require_one_size(media.frames[i].size, clip.info.size);
    });
  }
  clip.decoding_bytes = rgb_bytes(clip.info.size);
  pick_listed(count, *this, settings->processing, media.clip, field, clip);
  resize_clip(settings->resized, clip);
  return clip;
}

void ClipReader::decode(const SampledClip& clip, int first, int end,
                        const std::function<void(Image)>& on_frame) const {
  const DecodeOptions& decoding = settings->decoding;
  const auto hand_on = [&](Image frame) {
    if (settings->resized)
      frame = resize(std::move(frame), *settings->resized, Resampling::kBicubic);
    on_frame(std::move(frame));
  };
  if (clip.picks.empty()) {
    const FrameRange range{std::span(clip.frames).subspan(first, end - first), clip.frames.size()};
    return decode_video(clip.file, range, decoding, limits, hand_on);
  }
  for (const int pick : std::span(clip.picks).subspan(first, end - first)) {
    if (limits.cancelled()) throw bad_value("", "the frames' decoding was cancelled");
    hand_on(on_listed_frame(pick, [&] {
      return clip.decoded.empty() ? decode_image(clip.images.at(pick), decoding, limits.cancelled)
                                  : clip.decoded[pick].to_image(decoding);
    }));
  }
}

FrameIndices ClipReader::sample_frames(const ClipInfo& clip,
                                       const ProcessorOptions& request) const {
  if (!most_images) return processor->sample_frames(clip, request);
  constexpr double kFewestImages = 4;  // As Qwen3-VL's processor takes of a short video.
  constexpr double kMostImages = 32;   // As vLLM's loader takes.
  const ProcessorOptions options = processor->server_options().with(request);
  const double seconds = std::min<double>(clip.seconds, options.max_duration.value_or(kAllFrames));
  double count = seconds * options.fps.value_or(kDefaultSamplingFps);
  if (!options.do_sample_frames.value_or(true)) {
    count = clip.frames;
  } else if (options.num_frames) {
    count = *options.num_frames;
  } else if (!options.fps) {
    const int rows = processor->plan_image(settings->resized.value_or(clip.size), request).rows();
    count = std::min<double>(std::clamp(count, kFewestImages, kMostImages),
                             std::min(most_images->frames, most_images->tokens / rows));
  }
  count = std::min<double>(std::max<double>(count, options.min_frames.value_or(1)),
                           options.max_frames.value_or(kAllFrames));
  return evenly_spaced_frames(clip.frames,
                              static_cast<int>(std::clamp<double>(count, 1, clip.frames)));
}

}  // namespace foveal
