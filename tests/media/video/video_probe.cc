// video_probe FILE MAX_PIXELS TIMEOUT_MS CANCEL_MS MEMORY_BYTES [all | FRAME...]
//
// Prints "WIDTH HEIGHT FRAMES FPS" on a line, then the RGB bytes of the frames. A refusal goes to
// standard error, with status 1. Status 2 means that a child process was left behind.

#include <sys/wait.h>

#include <cstdio>
#include <numeric>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "media/video/video.h"

namespace {

void print_video(const std::vector<std::string>& arguments) {
  using Clock = std::chrono::steady_clock;
  const foveal::File file(arguments.at(0));
  std::string bytes(file.size(), '\0');
  file.read_at(0, bytes.data(), bytes.size());
  const auto cancel_at = Clock::now() + std::chrono::milliseconds(std::stoi(arguments.at(3)));
  const foveal::VideoLimits limits{.max_pixels = std::stoll(arguments.at(1)),
                                   .memory_bytes = std::stoull(arguments.at(4)),
                                   .timeout = std::chrono::milliseconds(std::stoi(arguments.at(2))),
                                   .cancelled = [=] { return Clock::now() > cancel_at; }};

  const foveal::VideoInfo info = foveal::probe_video(bytes, limits);
  fmt::print("{} {} {} {}\n", info.size.width, info.size.height, info.frames, info.fps);
  std::vector<int> frames;
  if (arguments.back() == "all") {
    frames.resize(info.frames);
    std::iota(frames.begin(), frames.end(), 0);
  } else {
    for (size_t i = 5; i < arguments.size(); ++i) frames.push_back(std::stoi(arguments[i]));
  }
  foveal::decode_video(bytes, {frames, frames.size()}, {}, limits, [](const foveal::Image& frame) {
    std::fwrite(frame.pixels.data(), 1, frame.pixels.size(), stdout);
  });
}

}  // namespace

int main(int count, char** arguments) {
  int status = 0;
  try {
    print_video({arguments + 1, arguments + count});
  } catch (const foveal::RequestError& error) {
    std::fputs(error.what(), stderr);
    status = 1;
  }
  return waitpid(-1, nullptr, WNOHANG) < 0 ? status : 2;
}
