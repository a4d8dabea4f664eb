#pragma once

#include <string_view>

namespace foveal {

/// The text of one of this folder's HTML, CSS, JavaScript and JSON files, which cmake/web.cmake
/// compiles in. Throws std::out_of_range for any other name.
std::string_view web_file(std::string_view name);

}  // namespace foveal
