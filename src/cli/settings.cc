#include "cli/settings.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "cli/config_file.h"
#include "cli/spelling.h"
#include "cli/usage_error.h"

namespace foveal::cli {
namespace {

std::string refusal_of(const Flag& flag, const FlagValue& value) {
  const bool one_word = flag.takes_one_word();
  const std::string given = one_word ? " " + quote(value.text()) : "";
  std::string remedy = "start without it";
  if (one_word && !flag.fallback.empty()) remedy = fmt::format("leave it at {}", flag.fallback);
  if (!flag.help.empty()) remedy = flag.help;
  return fmt::format("{}{} is not built yet; {}", value.label(), given, remedy);
}

std::vector<Setting> with_config_file(const Command& command, std::vector<Setting> given) {
  const auto config = std::ranges::find(given, find_flag(command, "--config"), &Setting::flag);
  if (config == given.end()) return given;
  std::vector<Setting> settings = read_config_file(command, config->value.text());
  for (Setting& setting : given) override_with(settings, std::move(setting));
  return settings;
}

}  // namespace

Settings::Settings(const Command& command, std::span<const std::string> words,
                   std::span<const std::string> variables)
    : Settings(command, read_command_line(command, words), variables) {}

Settings::Settings(Command command, CommandLine line, std::span<const std::string> variables)
    : command_(std::move(command)), warnings_(std::move(line.warnings)) {
  for (const std::string& variable : variables) {
    const size_t equals = variable.find('=');
    if (equals == std::string::npos || equals + 1 == variable.size()) continue;
    const std::string name = variable.substr(0, equals);
    const auto known = std::ranges::find_if(command_.variables,
                                            [&](const Flag& flag) { return flag.matches(name); });
    if (known == command_.variables.end()) continue;
    admit({&*known, FlagValue(name, {variable.substr(equals + 1)})});
  }
  for (Setting& setting : with_config_file(command_, std::move(line.settings))) {
    admit(std::move(setting));
  }
  if (!command_.lists_refusals) refuse_all(refusals_);
}

void Settings::admit(Setting setting) {
  const Flag& flag = *setting.flag;
  switch (flag.treatment) {
    case Flag::Treatment::kHonour:
      if (flag.takes_number() && setting.value.words().front() == "None") break;
      honoured_.push_back(std::move(setting));
      break;
    case Flag::Treatment::kAccept:
      without_effect_.push_back(setting.value.label());
      break;
    case Flag::Treatment::kRefuse:
      if (!flag.is_default(setting.value)) refusals_.push_back(refusal_of(flag, setting.value));
      break;
  }
}

const FlagValue* Settings::find(std::string_view name) const {
  const Flag* flag = find_flag(command_, name);
  if (!flag) throw InternalError("`foveal {}` has no flag {}", command_.name, name);
  const auto given = std::ranges::find(honoured_, flag, &Setting::flag);
  return given == honoured_.end() ? nullptr : &given->value;
}

FlagValue Settings::operator[](std::string_view name) const {
  if (const FlagValue* given = find(name)) return *given;
  const Flag& flag = *find_flag(command_, name);
  if (flag.fallback.empty() && flag.kind != Flag::Kind::kSwitch) {
    throw UsageError("`foveal {}` needs {}", command_.name, flag.name());
  }
  return {std::string(flag.name()), {std::string(flag.fallback.empty() ? "false" : flag.fallback)}};
}

void refuse_all(std::span<const std::string> refusals) {
  if (refusals.empty()) return;
  if (refusals.size() == 1) throw UsageError("{}", refusals.front());
  throw UsageError("{} settings cannot be followed:\n  {}", refusals.size(),
                   fmt::join(refusals, "\n  "));
}

std::vector<std::string> read_environment() {
  std::vector<std::string> variables;
  for (char** variable = environ; *variable; ++variable) variables.emplace_back(*variable);
  return variables;
}

void log_notes(std::span<const std::string> warnings, std::span<const std::string> without_effect) {
  for (const std::string& warning : warnings) log::warning("{}", warning);
  if (without_effect.empty()) return;
  log::info("Accepted, with no effect in foveal: {}", fmt::join(without_effect, ", "));
}

}  // namespace foveal::cli
