#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cli/flags.h"

namespace foveal::cli {

struct Setting {
  const Flag* flag;
  FlagValue value;
};

struct CommandLine {
  std::vector<Setting> settings;  // One for each flag given. MODEL is the setting of `--model`.
  std::vector<std::string> warnings;
};

/// Reads the words after `serve` with vLLM's syntax. Throws UsageError.
CommandLine parse_command_line(std::span<const std::string> words);

/// The flag that `spelling` names: exactly, with underscores, as a unique prefix or as a `--no-`
/// twin. Throws UsageError, with a suggestion if there is a near miss.
const Flag& find_flag(std::string_view spelling);

/// Adds `setting` in place of any other of its flag, and returns whether there was one.
bool override_with(std::vector<Setting>& settings, Setting setting);

}  // namespace foveal::cli
