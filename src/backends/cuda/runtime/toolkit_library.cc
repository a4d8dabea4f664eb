#include "backends/cuda/runtime/toolkit_library.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <vector>

#include "base/system.h"

namespace foveal::cuda {

void* open_toolkit_library(const std::string& name) {
  std::vector<std::string> paths = {name};
  for (const std::string& toolkit :
       {environment("CUDA_HOME").value_or(""), environment("CUDA_PATH").value_or(""),
        std::string("/usr/local/cuda"), std::string(FOVEAL_CUDA_TOOLKIT)}) {
    if (toolkit.empty()) continue;
    for (const char* folder : {"lib64", "lib"}) {
      paths.push_back(fmt::format("{}/{}/{}", toolkit, folder, name));
    }
  }
  for (const std::string& path : paths) {
    if (void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL)) return library;
  }
  return nullptr;
}

}  // namespace foveal::cuda
