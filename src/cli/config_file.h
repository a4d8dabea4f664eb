#pragma once

#include <filesystem>
#include <vector>

#include "cli/command_line.h"

namespace foveal::cli {

/// The settings in a YAML file whose keys are long flag names. Throws UsageError naming the file.
std::vector<Setting> read_config_file(const Command& command, const std::filesystem::path& path);

}  // namespace foveal::cli
