#include "engine/gpu_inventory.h"

#include <dlfcn.h>

#include <cstdlib>
#include <fstream>

#ifdef FOVEAL_WITH_CUDA
#include "backends/cuda/cuda_backend.h"
#include "backends/cuda/installation.h"
#endif

namespace foveal {
namespace {

std::string first_word_of(const std::filesystem::path& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

/// Asks the driver, which also knows the GPUs that WSL and sandboxes keep out of /sys and /dev.
bool driver_shows_card() {
  constexpr int kStubLibrary = 34;  // Values of CUresult.
  constexpr int kNoDevice = 100;
  void* const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (driver == nullptr) return false;
  const auto initialize = reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit"));
  const int status = initialize ? initialize(0) : kStubLibrary;
  return status != kStubLibrary && status != kNoDevice;
}

std::optional<std::string> why_no_gpu() {
#ifdef FOVEAL_WITH_CUDA
  return why_no_cuda();
#else
  return "this program was built without CUDA; build it again with `make CUDA=1`";
#endif
}

}  // namespace

std::optional<GpuObstacle> find_gpu_obstacle() {
  const char* const visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible != nullptr && (*visible == '\0' || *visible == '-')) {
    return GpuObstacle{"CUDA_VISIBLE_DEVICES hides every GPU; unset it to use one"};
  }
  const std::optional<std::string> cause = why_no_gpu();
  if (!cause) return std::nullopt;
  if (kernel_shows_nvidia_card() || driver_shows_card()) return GpuObstacle{*cause, true};
  return GpuObstacle{
      "this machine shows no NVIDIA card; a container needs `--gpus all` to see one"};
}

bool kernel_shows_nvidia_card(const std::filesystem::path& root) {
  std::error_code absent;
  for (const auto& device :
       std::filesystem::directory_iterator(root / "sys/bus/pci/devices", absent)) {
    // Class 3 is display controllers. NVIDIA's vendor id is on audio devices and switches too.
    if (first_word_of(device.path() / "vendor") == "0x10de" &&
        first_word_of(device.path() / "class").starts_with("0x03")) {
      return true;
    }
  }
  for (const auto& node : std::filesystem::directory_iterator(root / "dev", absent)) {
    const std::string name = node.path().filename();
    if (name.starts_with("nvidia") && name.find_first_of("0123456789") == 6) return true;
  }
  return false;
}

std::vector<std::string> describe_gpus() {
#ifdef FOVEAL_WITH_CUDA
  return describe_cuda_installation();
#else
  return {};
#endif
}

}  // namespace foveal
