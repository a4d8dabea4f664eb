#include "media/video/decoder_process.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <string>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/system.h"
#include "media/video/protocol.h"

namespace foveal {
namespace {

constexpr int kPollMilliseconds = 20;
constexpr int kPipeBytes = 1 << 20;
// Memory allowed beyond the estimate: for the program itself, and for a video whose frames grow
// midway, as those of a recorded call do.
constexpr uint64_t kSpareMemoryBytes = uint64_t{384} << 20;

[[noreturn]] void fail_to_run_decoder(int error) {
  throw RequestError(RequestError::Kind::kUnavailable, "", "cannot run the video decoder: {}",
                     std::generic_category().message(error));
}

/// The library that holds this code, or else the running program.
std::filesystem::path own_file() {
  Dl_info symbol{};
  link_map* module = nullptr;
  dladdr1(&kPipeBytes, &symbol, reinterpret_cast<void**>(&module), RTLD_DL_LINKMAP);
  if (module && module->l_name[0] != '\0') return module->l_name;
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored);
}

std::string find_decoder_program() {
  std::string program = own_file().replace_filename("foveal-video");
  if (access(program.c_str(), X_OK) != 0) {
    throw bad_value("",
                    "this server cannot decode video files, since the program foveal-video is not "
                    "beside its own; install it there, or send the frames as data:video/jpeg");
  }
  return program;
}

/// Starts `program` with `descriptors` as its first ones. It gets none of the environment, where
/// keys are kept, and a process group of its own, so that Ctrl-C is the server's to handle.
pid_t spawn_decoder(std::string program, std::span<const int> descriptors) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int i = 0; i < std::ssize(descriptors); ++i) {
    posix_spawn_file_actions_adddup2(&actions, descriptors[i], i);
  }
  sigset_t no_signals;
  sigemptyset(&no_signals);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &no_signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);

  const std::array<char*, 2> arguments = {program.data(), nullptr};
  const std::array<char*, 1> variables = {nullptr};
  pid_t id = 0;
  const int error =
      posix_spawn(&id, program.c_str(), &actions, &attributes, arguments.data(), variables.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail_to_run_decoder(error);
  return id;
}

/// Owns `number`, moved above the descriptors that the child is given, which `dup2` would replace.
UniqueFd adopt(int number) {
  if (number < 0) fail_to_run_decoder(errno);
  UniqueFd owned(number);
  if (number > video_protocol::kClipDescriptor) return owned;
  return UniqueFd(fcntl(number, F_DUPFD_CLOEXEC, video_protocol::kClipDescriptor + 1));
}

UniqueFd memory_file(std::string_view content) {
  // RLIMIT_FSIZE applies to a memfd too, and writing past it raises SIGXFSZ, which is fatal.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && content.size() > limit.rlim_cur) {
    fail_to_run_decoder(EFBIG);
  }
  UniqueFd file = adopt(memfd_create("foveal-video", MFD_CLOEXEC));
  for (size_t done = 0; done < content.size();) {
    const ssize_t written = pwrite(file.get(), content.data() + done, content.size() - done, done);
    if (written < 0 && errno != EINTR) fail_to_run_decoder(errno);
    if (written > 0) done += written;
  }
  return file;
}

}  // namespace

DecoderProcess::DecoderProcess(std::string_view request, std::string_view clip,
                               const VideoLimits& limits)
    : limits_(&limits), deadline_(std::chrono::steady_clock::now() + limits.timeout) {
  std::string program = find_decoder_program();
  const UniqueFd request_file = memory_file(request);
  const UniqueFd clip_file = memory_file(clip);
  complaint_ = memory_file("");

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_to_run_decoder(errno);
  output_ = adopt(ends[0]);
  const UniqueFd writing_end = adopt(ends[1]);
  fcntl(output_.get(), F_SETPIPE_SZ, kPipeBytes);  // Only slower if refused.

  id_ = spawn_decoder(std::move(program), std::array{request_file.get(), writing_end.get(),
                                                     complaint_.get(), clip_file.get()});
}

void DecoderProcess::read(void* to, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    wait_for_output();
    const ssize_t got = ::read(output_.get(), static_cast<char*>(to) + done, bytes - done);
    if (got == 0) report_early_end();
    if (got < 0 && errno != EINTR) fail_to_run_decoder(errno);
    if (got > 0) done += got;
  }
}

void DecoderProcess::wait_for_output() {
  pollfd output{.fd = output_.get(), .events = POLLIN};
  do {
    if (limits_->cancelled()) throw bad_value("", "the video's decoding was cancelled");
    if (std::chrono::steady_clock::now() > deadline_) {
      throw bad_value("",
                      "the video was not decoded within {} s; send a shorter or smaller one, or "
                      "raise FOVEAL_VIDEO_DECODE_TIMEOUT",
                      std::chrono::duration<double>(limits_->timeout).count());
    }
    check_memory();
  } while (poll(&output, 1, kPollMilliseconds) <= 0);
}

// The decoder's memory is polled instead of capped by an rlimit, since libav would take a failed
// allocation for a damaged frame and go on without it.
void DecoderProcess::check_memory() {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_memory_check_) return;
  next_memory_check_ = now + std::chrono::milliseconds(kPollMilliseconds / 2);
  uint64_t mapped = 0;
  uint64_t resident = 0;
  uint64_t of_files = 0;
  if (!(std::ifstream(fmt::format("/proc/{}/statm", id_)) >> mapped >> resident >> of_files))
    return;
  const uint64_t most = limits_->memory_bytes + kSpareMemoryBytes;
  if (resident <= of_files + most / getpagesize()) return;
  throw bad_value("",
                  "decoding the video takes over {}, far more than its first frame and its header "
                  "suggest; encode it again, with all frames of one size",
                  format_bytes(most));
}

void DecoderProcess::report_early_end() {
  const int status = stop();
  std::array<char, 400> complaint{};
  const ssize_t length = pread(complaint_.get(), complaint.data(), complaint.size(), 0);
  if (WIFEXITED(status) && length > 0) {
    const std::string_view text(complaint.data(), length);
    throw bad_value("", "cannot decode the video: {}", quote(text, text.size()));
  }
  throw bad_value("", "the video decoder crashed ({} {}); the file may be damaged",
                  WIFEXITED(status) ? "status" : "signal",
                  WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
}

// A process that has begun to exit keeps its own status, whatever signal then reaches it.
int DecoderProcess::stop() {
  int status = 0;
  if (const pid_t id = std::exchange(id_, 0); id > 0) {
    kill(-id, SIGKILL);  // With whatever it has started.
    kill(id, SIGKILL);
    while (waitpid(id, &status, 0) < 0 && errno == EINTR) {
    }
  }
  return status;
}

}  // namespace foveal
