#pragma once

#include <string>
#include <string_view>

namespace foveal::cli {

std::string program_help();

/// With no topic, the flags that take effect; with "all", also those that are only accepted or
/// refused. Any other topic selects a group by its title, or flags by a part of their name.
/// Throws UsageError if nothing matches.
std::string serve_help(std::string_view topic);

}  // namespace foveal::cli
