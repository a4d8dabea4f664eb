#include "base/child_process.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <span>
#include <system_error>
#include <utility>

namespace foveal {
namespace {

constexpr int kChildPollMilliseconds = 20;
constexpr int kChildPipeBytes = 1 << 20;

[[noreturn]] void fail_to_run_child(int error) {
  throw ChildFailure(ChildFailure::Cause::kSystem, std::generic_category().message(error));
}

/// The library that holds this code, or else the running program.
std::filesystem::path own_module_file() {
  Dl_info symbol{};
  link_map* module = nullptr;
  dladdr1(&kChildPipeBytes, &symbol, reinterpret_cast<void**>(&module), RTLD_DL_LINKMAP);
  if (module && module->l_name[0] != '\0') return module->l_name;
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored);
}

/// A copy of `file` above the descriptors that the child is given, which `dup2` would replace.
UniqueFd above_child_descriptors(const UniqueFd& file) {
  UniqueFd copy(fcntl(file.get(), F_DUPFD_CLOEXEC, ChildProcess::kFileDescriptor + 1));
  if (copy.get() < 0) fail_to_run_child(errno);
  return copy;
}

/// Starts `command` with `descriptors` as its first ones. It gets a process group of its own, so
/// that Ctrl-C is the parent's to handle.
pid_t spawn_child(std::vector<std::string> command, std::span<const UniqueFd> descriptors) {
  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(), [](std::string& word) { return word.data(); });
  const std::array<char*, 1> variables = {nullptr};

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int i = 0; i < std::ssize(descriptors); ++i) {
    posix_spawn_file_actions_adddup2(&actions, descriptors[i].get(), i);
  }
  sigset_t no_signals;
  sigemptyset(&no_signals);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &no_signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);

  pid_t id = 0;
  const int error = posix_spawn(&id, command.at(0).c_str(), &actions, &attributes, arguments.data(),
                                variables.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail_to_run_child(error);
  return id;
}

}  // namespace

std::optional<std::string> ChildProcess::find_program(const char* name) {
  std::string program = own_module_file().replace_filename(name);
  if (access(program.c_str(), X_OK) != 0) return std::nullopt;
  return program;
}

UniqueFd ChildProcess::memory_file(std::string_view content) {
  // RLIMIT_FSIZE applies to a memfd too, and writing past it raises SIGXFSZ, which is fatal.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && content.size() > limit.rlim_cur) {
    fail_to_run_child(EFBIG);
  }
  UniqueFd file(memfd_create("foveal", MFD_CLOEXEC));
  if (file.get() < 0) fail_to_run_child(errno);
  for (size_t done = 0; done < content.size();) {
    const ssize_t written = pwrite(file.get(), content.data() + done, content.size() - done, done);
    if (written < 0 && errno != EINTR) fail_to_run_child(errno);
    if (written > 0) done += written;
  }
  return file;
}

ChildProcess::ChildProcess(std::vector<std::string> command, const UniqueFd& input,
                           const UniqueFd& file)
    : complaint_(memory_file("")) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_to_run_child(errno);
  output_ = UniqueFd(ends[0]);
  const UniqueFd writing_end(ends[1]);
  fcntl(output_.get(), F_SETPIPE_SZ, kChildPipeBytes);  // Only slower if refused.
  id_ = spawn_child(std::move(command),
                    std::array{above_child_descriptors(input), above_child_descriptors(writing_end),
                               above_child_descriptors(complaint_), above_child_descriptors(file)});
}

void ChildProcess::read(void* to, size_t bytes, const Limits& limits) {
  for (size_t done = 0; done < bytes;) {
    wait_for_output(limits);
    const ssize_t got = ::read(output_.get(), static_cast<char*>(to) + done, bytes - done);
    if (got == 0) report_early_end();
    if (got < 0 && errno != EINTR) fail_to_run_child(errno);
    if (got > 0) done += got;
  }
}

// Memory is polled instead of capped by an rlimit, since libav and PDFium would take a failed
// allocation for damage, and go on without the frame or the picture.
void ChildProcess::wait_for_output(const Limits& limits) {
  using enum ChildFailure::Cause;
  pollfd output{.fd = output_.get(), .events = POLLIN};
  do {
    const auto now = std::chrono::steady_clock::now();
    if (limits.cancelled()) throw ChildFailure(kCancelled, "cancelled");
    if (now > limits.deadline) throw ChildFailure(kTime, "out of time");
    if (now >= next_memory_check_) {
      next_memory_check_ = now + std::chrono::milliseconds(kChildPollMilliseconds / 2);
      if (memory_bytes() > limits.memory_bytes) throw ChildFailure(kMemory, "out of memory");
    }
  } while (poll(&output, 1, kChildPollMilliseconds) <= 0);
}

uint64_t ChildProcess::memory_bytes() const {
  // posix_spawn can return just before the child's exec gives it memory of its own. Until then, its
  // statm is this process's.
  std::error_code ignored;
  if (std::filesystem::equivalent(fmt::format("/proc/{}/exe", id_), "/proc/self/exe", ignored)) {
    return 0;
  }
  uint64_t mapped = 0;
  uint64_t resident = 0;
  uint64_t of_files = 0;
  std::ifstream(fmt::format("/proc/{}/statm", id_)) >> mapped >> resident >> of_files;
  return (resident - std::min(resident, of_files)) * getpagesize();
}

void ChildProcess::report_early_end() {
  const int status = stop();
  std::array<char, 400> complaint{};
  const ssize_t length = pread(complaint_.get(), complaint.data(), complaint.size(), 0);
  if (WIFEXITED(status) && length > 0) {
    const std::string_view text(complaint.data(), length);
    throw ChildFailure(ChildFailure::Cause::kGaveUp, quote(text, text.size()));
  }
  throw ChildFailure(ChildFailure::Cause::kCrashed,
                     WIFEXITED(status) ? fmt::format("status {}", WEXITSTATUS(status))
                                       : fmt::format("signal {}", WTERMSIG(status)));
}

// A process that has begun to exit keeps its own status, whatever signal then reaches it.
int ChildProcess::stop() {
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
