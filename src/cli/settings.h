#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cli/command_line.h"
#include "cli/flags.h"

namespace foveal::cli {

/// What a command was told. A command reads its own flags from here, by name:
/// `settings["--num-prompts"].integer(1)`.
class Settings {
 public:
  /// `variables` are NAME=value. The command line beats the file of `--config`, which beats the
  /// variables. Throws UsageError, also for refused flags with any value but their default, unless
  /// the command `lists_refusals`.
  Settings(const Command& command, std::span<const std::string> words,
           std::span<const std::string> variables = {});
  Settings(Command command, CommandLine line, std::span<const std::string> variables);

  /// Null unless the flag was given. The name must be one of the command's.
  const FlagValue* find(std::string_view name) const;

  /// As given, or else the default in the flag's table. Throws UsageError if there is neither.
  FlagValue operator[](std::string_view name) const;

  /// The honoured variables, then the honoured flags.
  const std::vector<Setting>& honoured() const { return honoured_; }

  /// The flags and variables that were accepted but do nothing here, by name alone.
  const std::vector<std::string>& without_effect() const { return without_effect_; }
  const std::vector<std::string>& warnings() const { return warnings_; }
  /// A message for each flag or variable that is refused.
  const std::vector<std::string>& refusals() const { return refusals_; }

 private:
  void admit(Setting setting);

  Command command_;
  std::vector<Setting> honoured_;
  std::vector<std::string> without_effect_;
  std::vector<std::string> warnings_;
  std::vector<std::string> refusals_;
};

/// Throws one UsageError with all of `refusals`, if there are any.
void refuse_all(std::span<const std::string> refusals);

/// This process's variables, as NAME=value.
std::vector<std::string> read_environment();

/// Logs Settings' `warnings` and `without_effect`.
void log_notes(std::span<const std::string> warnings, std::span<const std::string> without_effect);

}  // namespace foveal::cli
