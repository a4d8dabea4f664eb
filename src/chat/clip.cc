#include "chat/clip.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "media/image/cost.h"
#include "media/source/base64.h"
#include "net/url.h"
#include "prompt/clip_rules.h"

namespace foveal {
namespace {

constexpr int kAllFrames = VideoOptions::kAllFrames;
constexpr int kDefaultListedFrames = 32;  // These three are vLLM's.
constexpr double kDefaultListedFps = 1;
constexpr double kDefaultSamplingFps = 2;

/// The model's own choice, unless `media_io_kwargs` calls for another number of frames.
FrameIndices choose_frames(const MediaProcessor& processor, const ClipInfo& clip,
                           ProcessorOptions processing, const VideoOptions& video) {
  if (video.fps && !processing.fps && !processing.num_frames) {
    processing.fps = video.fps;
    processing.do_sample_frames = true;
  }
  FrameIndices frames = processor.sample_frames(clip, processing);

  int count = static_cast<int>(frames.size());
  const int asked = video.num_frames.value_or(kAllFrames);
  if (asked != kAllFrames && !processing.fps && !processing.num_frames) count = clip.frames;
  count = std::max(count, std::min(video.min_frames, clip.frames));
  count = std::min({count, asked, video.max_frames, video.server_num_frames.value_or(kAllFrames)});
  if (video.max_duration && clip.seconds > *video.max_duration) {
    const double most = *video.max_duration * processing.fps.value_or(kDefaultSamplingFps);
    count = static_cast<int>(std::clamp<double>(most, 1, count));
  }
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

/// Places the first `kept` of `listed` frames in the clip that `source`, at `field`, describes.
void place_frames(size_t listed, size_t kept, const VideoOptions& source, const std::string& field,
                  SampledClip& clip) {
  clip.frames = source.frames_indices;
  if (!clip.frames.empty() && clip.frames.size() != listed && clip.frames.size() != kept) {
    throw bad_value(field + ".frames_indices", "has {} entries for {} frames; give one for each",
                    clip.frames.size(), listed);
  }
  clip.picks.resize(kept);
  std::iota(clip.picks.begin(), clip.picks.end(), 0);
  if (clip.frames.empty()) clip.frames = clip.picks;
  clip.frames.resize(kept);

  ClipInfo& info = clip.info;
  info.fps = source.fps.value_or(kDefaultListedFps);
  info.frames = source.total_num_frames.value_or(clip.frames.back() + 1);
  info.seconds = source.duration.value_or(info.frames / info.fps);
  if (clip.frames.back() >= info.frames) {
    throw bad_value(field + ".total_num_frames", "is {}, but the list reaches frame {}",
                    info.frames, clip.frames.back());
  }
}

/// Applies the model's rule to the placed frames, as if they were a whole clip.
void sample_placed(const MediaProcessor& processor, ProcessorOptions sampling, SampledClip& clip) {
  const int count = static_cast<int>(clip.picks.size());
  const ClipInfo& info = clip.info;
  sampling.do_sample_frames = true;
  clip.frames = processor.sample_frames({info.size, count, info.fps, count / info.fps}, sampling);
  clip.picks = clip.frames;
}

/// Fills the pictures, the first `most` of them, and the size. Returns how many the list has.
size_t read_listed_pictures(std::string_view url, int most, const DecodeOptions& decoding,
                            const VideoLimits& limits, SampledClip& clip) {
  url = url.substr(0, url.find_last_not_of(", \t\r\n") + 1);
  require_few_frames(std::ranges::count(url, ','), limits);
  size_t listed = 0;
  for (size_t comma = url.find(','); comma != url.npos;) {
    const size_t start = comma + 1;
    comma = url.find(',', start);
    const std::string_view text = trimmed(url.substr(start, comma - start));
    if (text.empty() || std::cmp_greater(++listed, most)) continue;
    if (limits.cancelled()) throw bad_value("", "the frames' reading was cancelled");
    on_listed_frame(listed - 1, [&] {
      const auto [size, decoding_bytes] =
          read_image_cost(clip.pictures.emplace_back(decode_base64(text)), decoding);
      clip.decoding_bytes = std::max(clip.decoding_bytes, decoding_bytes);
      if (listed == 1) clip.info.size = size;
      require_one_size(size, clip.info.size);
    });
  }
  if (listed == 0) {
    throw bad_value("", "the list has no frames; write it as data:video/jpeg;base64,FRAME,FRAME");
  }
  return listed;
}

}  // namespace

Digest SampledClip::key(const MediaPlan& plan, const DecodeOptions& decoding) const {
  Sha256 hash;
  const auto add_text = [&](std::string_view text) { hash.add(text.size()).add_bytes(text); };
  add_text("clip");
  add_text(file);
  hash.add(pictures.size());
  for (const std::string& picture : pictures) add_text(picture);
  if (!decoded.empty()) {
    for (const int pick : picks) decoded[pick].add_to(hash);
  }
  for (const int frame : frames) hash.add(frame);
  for (const int pick : picks) hash.add(pick);
  hash.add(std::bit_cast<uint64_t>(info.fps));  // The plan's timestamps follow from it.
  return hash.add(plan.size).add(plan.frames).add(decoding.background).finish();
}

bool is_frame_list(std::string_view url) {
  constexpr std::string_view kStart = "data:video/jpeg";
  return ascii_lowercase(trimmed(url).substr(0, kStart.size())) == kStart;
}

SampledClip ClipReader::sample_file(std::string& file) const {
  const VideoInfo found = probe_video(file, limits);
  const ClipInfo info{found.size, found.frames, found.fps, found.frames / found.fps};
  FrameIndices frames = choose_frames(processor, info, processing, video);
  // The decoder has a copy of the file, and its frames are copied here.
  const uint64_t decoding_bytes = found.decoding_bytes + file.size() + rgb_bytes(info.size);
  return {.info = info,
          .frames = std::move(frames),
          .file = std::move(file),
          .decoding_bytes = decoding_bytes};
}

SampledClip ClipReader::read_frame_list(std::string_view url) const {
  const int most =
      std::min(video.num_frames.value_or(video.server_num_frames.value_or(kDefaultListedFrames)),
               video.server_num_frames.value_or(kAllFrames));
  SampledClip clip;
  const size_t listed = read_listed_pictures(url, most, decoding, limits, clip);
  place_frames(listed, clip.pictures.size(), video, "media_io_kwargs.video", clip);
  if (video.frames_indices.empty() &&
      processing.do_sample_frames.value_or(video.do_sample_frames)) {
    sample_placed(processor, processing, clip);
  }
  return clip;
}

SampledClip ClipReader::take_frames(const DecodedMedia& media, const std::string& field) const {
  if (media.frames.empty()) throw bad_value("", "the video has no frames");
  require_few_frames(media.frames.size(), limits);
  SampledClip clip{.info = {.size = media.frames[0].size}, .decoded = media.frames};
  const int count = static_cast<int>(media.frames.size());
  for (int i = 0; i < count; ++i) {
    on_listed_frame(i, [&] {
      media.frames[i].check(decoding);
      require_one_size(media.frames[i].size, clip.info.size);
    });
  }
  clip.decoding_bytes = rgb_bytes(clip.info.size);
  VideoOptions source = media.clip;
  const int total = std::max(source.total_num_frames.value_or(count), count);
  if (source.frames_indices.empty()) source.frames_indices = evenly_spaced_frames(total, count);
  if (!source.fps && source.duration) {
    source.fps = std::max(total, source.frames_indices.back() + 1) / *source.duration;
  }
  place_frames(count, count, source, field, clip);
  if (clip.frames == clip.picks && processing.do_sample_frames.value_or(source.do_sample_frames)) {
    sample_placed(processor, processing, clip);
  }
  return clip;
}

std::vector<uint8_t> ClipReader::prepare(const SampledClip& clip, const MediaPlan& plan) const {
  std::vector<uint8_t> pixels;
  pixels.reserve(plan.pixel_bytes());
  const auto append = [&](Image frame) {
    const std::vector<uint8_t> prepared = processor.prepare(std::move(frame), plan);
    pixels.insert(pixels.end(), prepared.begin(), prepared.end());
  };
  if (clip.picks.empty()) decode_video(clip.file, clip.frames, limits, append);
  for (const int pick : clip.picks) {
    if (limits.cancelled()) throw bad_value("", "the frames' decoding was cancelled");
    append(on_listed_frame(pick, [&] {
      return clip.decoded.empty() ? decode_image(clip.pictures.at(pick), decoding, limits.cancelled)
                                  : clip.decoded[pick].to_image(decoding);
    }));
  }
  return pixels;
}

}  // namespace foveal
