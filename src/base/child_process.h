#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/unique_fd.h"

namespace foveal {

/// Why a child process gave no more output, or could not start.
class ChildFailure : public Error {
 public:
  enum class Cause {
    kSystem,  // The message is the system's.
    kCancelled,
    kTime,
    kMemory,
    kGaveUp,   // The message is what it wrote to its standard error.
    kCrashed,  // The message is its signal or exit status.
  };

  ChildFailure(Cause cause, std::string_view message) : Error("{}", message), cause_(cause) {}

  Cause cause() const { return cause_; }

 private:
  Cause cause_;
};

/// One of foveal's own programs that reads a stranger's file, so that a crash or a stall costs one
/// request. It is killed when this is destroyed. Failures are ChildFailures.
class ChildProcess {
 public:
  static constexpr int kFileDescriptor = 3;

  struct Limits {
    std::chrono::steady_clock::time_point deadline;
    uint64_t memory_bytes = 0;
    std::function<bool()> cancelled;
  };

  /// The path of the program `name`, if it is beside the running program or library.
  static std::optional<std::string> find_program(const char* name);

  /// A file in memory, to give to a child.
  static UniqueFd memory_file(std::string_view content);

  /// `command` starts with the program's path. The child gets `input` as its standard input, `file`
  /// as kFileDescriptor, and none of the environment, where keys are kept.
  ChildProcess(std::vector<std::string> command, const UniqueFd& input, const UniqueFd& file);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess() { stop(); }

  /// Reads exactly `bytes` bytes of its output, and holds it to `limits` meanwhile.
  void read(void* to, size_t bytes, const Limits& limits);

  /// Its resident memory, less what files back.
  uint64_t memory_bytes() const;

 private:
  void wait_for_output(const Limits& limits);
  [[noreturn]] void report_early_end();

  /// Returns its wait status.
  int stop();

  std::chrono::steady_clock::time_point next_memory_check_;
  UniqueFd output_;
  UniqueFd complaint_;
  pid_t id_ = 0;
};

}  // namespace foveal
