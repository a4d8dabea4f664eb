#pragma once

#include <string>

namespace foveal::cuda {

/// Opens one of NVIDIA's libraries by its file name, from the loader's path or a CUDA toolkit. Null
/// if it is in neither.
void* open_toolkit_library(const std::string& name);

}  // namespace foveal::cuda
