#pragma once

#include <string>

namespace foveal {

/// Sixteen hexadecimal digits that look random.
std::string new_id();

}  // namespace foveal
