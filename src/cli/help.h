#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "cli/flags.h"

namespace foveal::cli {

/// With no topic, the flags that take effect; with "all", also those that are only accepted or
/// refused. Any other topic selects a group by its title, or flags by a part of their name.
/// Throws UsageError if nothing matches.
std::string command_help(const Command& command, std::string_view topic);

/// The help that `-h`, `--help` or `--help=TOPIC` among `words` asks for.
std::optional<std::string> help_if_asked(const Command& command,
                                         std::span<const std::string> words);

/// Prints that help, and returns whether any was asked for.
bool printed_help(const Command& command, std::span<const std::string> words);

}  // namespace foveal::cli
