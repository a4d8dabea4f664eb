#include "cli/serve_options.h"

#include <algorithm>

#include "cli/command_line.h"
#include "cli/config_file.h"
#include "cli/flags.h"
#include "cli/usage_error.h"

namespace foveal::cli {
namespace {

[[noreturn]] void refuse(const Flag& flag, const FlagValue& value) {
  const bool one_word = flag.kind == Flag::Kind::kValue;
  const std::string given = one_word ? " " + quote(value.text()) : "";
  std::string remedy = "start without it";
  if (one_word && !flag.fallback.empty()) remedy = fmt::format("leave it at {}", flag.fallback);
  if (!flag.help.empty()) remedy = flag.help;
  throw UsageError("{}{} is not built yet; {}", value.label(), given, remedy);
}

void apply(const Flag& flag, const FlagValue& value, ServeOptions& options) {
  switch (flag.treatment) {
    case Flag::Treatment::kHonour:
      if (flag.set) flag.set(options, value);
      break;
    case Flag::Treatment::kAccept:
      options.without_effect.push_back(value.label());
      break;
    case Flag::Treatment::kRefuse:
      if (!flag.is_default(value)) refuse(flag, value);
      break;
  }
}

void apply_variables(std::span<const std::string> variables, ServeOptions& options) {
  for (const std::string& variable : variables) {
    const size_t equals = variable.find('=');
    if (equals == std::string::npos || equals + 1 == variable.size()) continue;
    const std::string name = variable.substr(0, equals);
    const auto known = std::ranges::find_if(environment_variables(),
                                            [&](const Flag& flag) { return flag.matches(name); });
    if (known == environment_variables().end()) continue;
    apply(*known, FlagValue(name, {variable.substr(equals + 1)}), options);
  }
}

std::vector<Setting> with_config_file(std::vector<Setting> given) {
  const auto config = std::ranges::find(given, &find_flag("--config"), &Setting::flag);
  if (config == given.end()) return given;
  std::vector<Setting> settings = read_config_file(config->value.text());
  for (Setting& setting : given) override_with(settings, std::move(setting));
  return settings;
}

}  // namespace

ServeOptions parse_serve_options(std::span<const std::string> words,
                                 std::span<const std::string> variables) {
  CommandLine line = parse_command_line(words);
  ServeOptions options{.warnings = std::move(line.warnings)};
  apply_variables(variables, options);
  for (const Setting& setting : with_config_file(std::move(line.settings))) {
    apply(*setting.flag, setting.value, options);
  }
  if (options.engine.model.empty()) {
    throw UsageError(
        "no model was given; put a folder or a hub id before the flags, as in `foveal serve "
        "HuggingFaceTB/SmolLM2-135M-Instruct`");
  }
  options.api.model_root = options.engine.model;
  if (options.api.served_model_names.empty())
    options.api.served_model_names = {options.engine.model};
  return options;
}

}  // namespace foveal::cli
