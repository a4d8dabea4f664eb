#include "backends/cuda/installation.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <fmt/format.h>

#include <filesystem>

#include "backends/cuda/cuda_backend.h"
#include "backends/cuda/runtime/cublas_library.h"
#include "base/system.h"

namespace foveal {

std::vector<std::string> describe_cuda_installation() {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) return {};
  const auto version = [](int number) {
    return fmt::format("{}.{}", number / 1000, number % 1000 / 10);
  };
  std::vector<std::string> lines{fmt::format("An NVIDIA driver for CUDA {}; this build uses {}",
                                             version(driver), version(CUDART_VERSION))};
  int count = 0;
  if (cudaGetDeviceCount(&count) != cudaSuccess) return lines;
  for (int index = 0; index < count; ++index) {
    cudaDeviceProp card{};
    if (cudaGetDeviceProperties(&card, index) != cudaSuccess) continue;
    lines.push_back(fmt::format("GPU {}: {}, compute capability {}.{}, {}", index, card.name,
                                card.major, card.minor, format_bytes(card.totalGlobalMem)));
  }
  Dl_info library{};
  if (!why_no_cuda() && dladdr(reinterpret_cast<void*>(cuda::cublas().multiply), &library) != 0) {
    // The file behind the links has the version in its name.
    std::error_code ignored;
    lines.push_back(fmt::format(
        "cuBLASLt at {}", std::filesystem::weakly_canonical(library.dli_fname, ignored).string()));
  }
  return lines;
}

}  // namespace foveal
