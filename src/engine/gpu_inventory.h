#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace foveal {

/// Why this program cannot run on a GPU here.
struct GpuObstacle {
  std::string cause;      // With its remedy.
  bool has_card = false;  // The machine has an NVIDIA GPU, which the user has not hidden.
};

/// Unset if a GPU can be used.
std::optional<GpuObstacle> find_gpu_obstacle();

/// Whether the kernel shows an NVIDIA GPU in /sys or /dev under `root`. It needs no driver.
bool kernel_shows_nvidia_card(const std::filesystem::path& root = "/");

/// The driver, the GPUs and the libraries that were found, one to a line.
std::vector<std::string> describe_gpus();

}  // namespace foveal
