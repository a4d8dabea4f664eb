#pragma once

#include <string>

namespace foveal {

/// 32 hexadecimal digits that nobody can predict, since a stored response's id gives access to
/// it.
std::string new_id();

}  // namespace foveal
