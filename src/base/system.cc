#include "base/system.h"

#include <fmt/format.h>
#include <pthread.h>
#include <sched.h>
#include <strings.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <string_view>

#include "base/types.h"

namespace foveal {
namespace {

/// The number that opens a file. Absent if the file is, or if it says "max".
std::optional<uint64_t> number_in(const char* path) {
  uint64_t value = 0;
  return std::ifstream(path) >> value ? std::optional(value) : std::nullopt;
}

/// The number after `key` in a file of "key number ..." lines, or zero.
uint64_t number_after(const char* path, std::string_view key) {
  std::ifstream file(path);
  std::string word;
  for (uint64_t value = 0; file >> word >> value;) {
    if (word == key) return value;
    file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return 0;
}

}  // namespace

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

bool environment_switch(const char* name) {
  const std::string value = environment(name).value_or("");
  return std::ranges::any_of(std::initializer_list<const char*>{"1", "on", "yes", "true"},
                             [&](const char* on) { return strcasecmp(value.c_str(), on) == 0; });
}

int usable_cores() {
  cpu_set_t mask;
  int64_t cores = sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : 1;
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && quota > 0 && period > 0) {
    cores = std::min(cores, ceil_div(quota, period));
  }
  return static_cast<int>(cores);
}

MemoryInfo host_memory() {
  MemoryInfo memory{.total_bytes = number_after("/proc/meminfo", "MemTotal:") * 1024,
                    .free_bytes = number_after("/proc/meminfo", "MemAvailable:") * 1024};
  if (const auto limit = number_in("/sys/fs/cgroup/memory.max")) {
    const uint64_t used = std::min(*limit, number_after("/sys/fs/cgroup/memory.stat", "anon"));
    memory.total_bytes = std::min(memory.total_bytes, *limit);
    memory.free_bytes = std::min(memory.free_bytes, *limit - used);
  }
  return memory;
}

std::string format_bytes(uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr const char* kUnits[] = {"KiB", "MiB", "GiB", "TiB"};
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < std::size(kUnits); ++unit) value /= 1024;
  return fmt::format("{:.1f} {}", value, kUnits[unit]);
}

void name_thread(const char* name) { pthread_setname_np(pthread_self(), name); }

}  // namespace foveal
