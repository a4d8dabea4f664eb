#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace foveal {

/// An environment variable; an empty one counts as unset.
std::optional<std::string> environment(const char* name);

/// Whether a variable is 1, ON, YES or TRUE, in any case.
bool environment_switch(const char* name);

/// The cores this process may use, given its affinity mask and its container's quota.
int usable_cores();

struct MemoryInfo {
  uint64_t total_bytes = 0;
  uint64_t free_bytes = 0;
};

/// Host memory, given the container's limit. The page cache counts as free.
MemoryInfo host_memory();

/// Such as "17.5 GiB".
std::string format_bytes(uint64_t bytes);

/// Names the calling thread for debuggers and `top`; at most 15 characters.
void name_thread(const char* name);

}  // namespace foveal
