#include "models/smolvlm/video.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "models/common/image_settings.h"
#include "prompt/clip_rules.h"

namespace foveal {
namespace {

/// A count in British English, as the num2words package spells it.
std::string count_in_words(int count) {
  constexpr const char* kUnits[] = {"zero",    "one",     "two",       "three",    "four",
                                    "five",    "six",     "seven",     "eight",    "nine",
                                    "ten",     "eleven",  "twelve",    "thirteen", "fourteen",
                                    "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"};
  constexpr const char* kTens[] = {"twenty", "thirty",  "forty",  "fifty",
                                   "sixty",  "seventy", "eighty", "ninety"};
  constexpr std::pair<int, const char*> kPowers[] = {
      {1'000'000, "million"}, {1000, "thousand"}, {100, "hundred"}};
  for (const auto& [power, name] : kPowers) {
    if (count < power) continue;
    const int rest = count % power;
    return fmt::format("{} {}{}{}", count_in_words(count / power), name,
                       rest == 0    ? ""
                       : rest < 100 ? " and "
                                    : ", ",
                       rest == 0 ? "" : count_in_words(rest));
  }
  if (count < 20) return kUnits[count];
  if (count % 10 == 0) return kTens[count / 10 - 2];
  return fmt::format("{}-{}", kTens[count / 10 - 2], kUnits[count % 10]);
}

/// As Python prints a timedelta of whole seconds.
std::string duration_text(double seconds) {
  const double days = std::floor(seconds / 86'400);
  const auto rest = static_cast<int>(std::fmod(seconds, 86'400));
  return fmt::format("{}{}:{:02}:{:02}",
                     days == 0 ? "" : fmt::format("{:.0f} day{}, ", days, days == 1 ? "" : "s"),
                     rest / 3600, rest / 60 % 60, rest % 60);
}

}  // namespace

SmolVlmSampling::SmolVlmSampling(const Config& clips) {
  const bool is_nested = clips.has("video_sampling");
  const Config sampling = is_nested ? clips.child("video_sampling") : clips;
  fps = sampling.number("fps", 1);
  if (fps <= 0) sampling.refuse("fps", "it must be above 0");
  most_frames = sampling.size_up_to(is_nested ? "max_frames" : "num_frames", 64, 1 << 16);
  // transformers lays the images' size over the videos' own, if one file has both.
  const Config size = is_nested && !clips.has("size")
                          ? read_size_setting(sampling, "video_size", {"longest_edge"})
                          : read_size_setting(clips, "size", {"longest_edge"});
  longest_edge = size.size("longest_edge", 4 * 364);
}

FrameIndices SmolVlmSampling::sample(const ClipInfo& clip, const ProcessorOptions& options) const {
  // transformers saves do_sample_frames as false, and samples all the same.
  if (!options.do_sample_frames.value_or(true)) {
    return evenly_spaced_frames(clip.frames, clip.frames);
  }
  const double rate = options.fps.value_or(fps);
  const int most = options.num_frames.value_or(most_frames);
  const auto count =
      static_cast<int>(std::clamp<double>(std::nearbyint(rate * clip.seconds), 1, most));
  double first = 0;
  double last = clip.frames - 1;
  if (clip.seconds - 2 > most * rate) {  // A long video loses a second at each end.
    const double inner_first = std::floor(clip.fps);
    const double inner_last = std::min(std::trunc(clip.frames - clip.fps), last);
    if (inner_first < inner_last) {
      first = inner_first;
      last = inner_last;
    }
  }
  return frames_between(static_cast<int>(first), static_cast<int>(last), count);
}

std::string smolvlm_video_opening(int frames, double seconds) {
  return fmt::format(
      "You are provided the following series of {} frames from a {} [H:MM:SS] video.\n",
      count_in_words(frames), duration_text(seconds));
}

std::string smolvlm_frame_opening(double seconds) {
  return fmt::format("\nFrame from {:02.0f}:{:02.0f}:", std::floor(seconds / 60),
                     std::floor(std::fmod(seconds, 60)));
}

}  // namespace foveal
