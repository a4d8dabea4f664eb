#pragma once

#include <span>

namespace foveal {

/// Leaves this process its first four descriptors, memory, and the right to read `folders`. It can
/// then write no file, open no socket, and start or signal no process. Without Landlock, which came
/// with Linux 5.13, reading is not limited to those folders. Throws std::runtime_error.
void confine_to_reading(std::span<const char* const> folders);

}  // namespace foveal
