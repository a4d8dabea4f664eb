#pragma once

#include <string>
#include <vector>

namespace foveal {

struct GpuInventory {
  std::vector<std::string> parts;  // The driver, the cards and the libraries that were found.
  std::string obstacle;            // Why no GPU can be used; empty if one can.
  bool has_driver = false;
};

GpuInventory take_gpu_inventory();

}  // namespace foveal
