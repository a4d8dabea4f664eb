#pragma once

#include <span>
#include <string>
#include <vector>

#include "cli/flags.h"

namespace foveal::cli {

struct Setting {
  const Flag* flag;
  FlagValue value;
};

struct CommandLine {
  std::vector<Setting> settings;  // One for each flag given.
  std::vector<std::string> warnings;
  std::vector<std::string> words;  // The bare ones, for a command that `takes_words`.
};

/// Splits `words` by vLLM's syntax, without judging the values. Throws UsageError.
CommandLine read_command_line(const Command& command, std::span<const std::string> words);

/// Adds `setting` in place of any other of its flag, and returns whether there was one.
bool override_with(std::vector<Setting>& settings, Setting setting);

}  // namespace foveal::cli
