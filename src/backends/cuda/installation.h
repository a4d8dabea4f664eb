#pragma once

#include <string>
#include <vector>

namespace foveal {

/// A line for the driver, each GPU and cuBLASLt, as far as they are found; none without a driver.
std::vector<std::string> describe_cuda_installation();

}  // namespace foveal
