#include "media/image/decoder_process.h"

#include <utility>
#include <vector>

#include "base/system.h"

namespace foveal {
namespace {

// Memory allowed beyond the estimate: for the program itself, and for a video whose frames grow
// midway, as those of a recorded call do.
constexpr uint64_t kSpareDecoderBytes = uint64_t{384} << 20;

}  // namespace

DecoderProcess::DecoderProcess(Task task, std::string_view request, std::string_view file,
                               Limits limits)
    : task_(task),
      timeout_(limits.timeout),
      limits_{.memory_bytes = limits.memory_bytes + kSpareDecoderBytes,
              .cancelled = std::move(limits.cancelled)} {
  const bool is_video = task == Task::kVideo;
  const std::optional<std::string> program = ChildProcess::find_program("foveal-video");
  if (!program) {
    throw bad_value("",
                    "this server cannot decode {}, since the program foveal-video is not beside "
                    "its own; install it there, or send {}",
                    is_video ? "video files or animations" : "HEIC, AVIF or JPEG 2000",
                    is_video ? "the frames as data:video/jpeg" : "a JPEG or PNG image");
  }
  try {
    child_.emplace(std::vector<std::string>{*program, is_video ? "video" : "tiles"},
                   ChildProcess::memory_file(request), ChildProcess::memory_file(file));
  } catch (const ChildFailure& failure) {
    report(failure);
  }
}

void DecoderProcess::read(void* to, size_t bytes) {
  FOVEAL_CHECK(child_.has_value());
  const auto start = std::chrono::steady_clock::now();
  limits_.deadline = start + timeout_ - waited_;
  try {
    child_->read(to, bytes, limits_);
  } catch (const ChildFailure& failure) {
    report(failure);
  }
  waited_ += std::chrono::steady_clock::now() - start;
}

void DecoderProcess::report(const ChildFailure& failure) const {
  using enum ChildFailure::Cause;
  const bool is_video = task_ == Task::kVideo;
  const char* const noun = is_video ? "video" : "image";
  switch (failure.cause()) {
    case kSystem:
      throw RequestError(RequestError::Kind::kUnavailable, "", "cannot run the {} decoder: {}",
                         noun, failure.what());
    case kCancelled:
      throw bad_value("", "the {}'s decoding was cancelled", noun);
    case kTime:
      throw bad_value("", "the {} was not decoded within {} s; send a {}", noun,
                      std::chrono::duration<double>(timeout_).count(),
                      is_video ? "shorter or smaller one, or raise FOVEAL_VIDEO_DECODE_TIMEOUT"
                               : "smaller one");
    case kMemory:
      throw bad_value("",
                      "decoding the {} takes over {}, far more than its header suggests; encode it "
                      "again{}",
                      noun, format_bytes(limits_.memory_bytes),
                      is_video ? ", with all frames of one size" : "");
    case kGaveUp:
      throw bad_value("", "cannot decode the {}: {}", noun, failure.what());
    case kCrashed:
      break;
  }
  throw bad_value("", "the {} decoder crashed ({}); the file may be damaged", noun, failure.what());
}

}  // namespace foveal
