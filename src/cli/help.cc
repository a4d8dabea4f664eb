#include "cli/help.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "cli/usage_error.h"

namespace foveal::cli {
namespace {

using Treatment = Flag::Treatment;

constexpr size_t kColumns = 80;

std::string wrapped(std::string_view text, size_t indent) {
  std::string lines;
  while (!text.empty()) {
    const size_t room = kColumns - indent;
    const size_t size = std::min(text.size(), text.size() > room ? text.rfind(' ', room) : room);
    lines += fmt::format("{:{}}{}\n", "", indent, text.substr(0, size));
    text.remove_prefix(std::min(size + 1, text.size()));
  }
  return lines;
}

bool mentions(std::string_view text, std::string_view topic) {
  const auto plain = [](unsigned char letter) {
    return letter == '_' ? '-' : std::tolower(letter);
  };
  return !std::ranges::search(text, topic, {}, plain, plain).empty();
}

std::string describe(const Flag& flag) {
  static constexpr std::string_view kValues[] = {"",        " VALUE",   " N",        " SIZE",
                                                 " NUMBER", " [VALUE]", " VALUE...", " JSON"};
  return fmt::format("  {}{}{}\n{}", fmt::join(flag.all_spellings(), ", "),
                     flag.name().starts_with('-') ? kValues[static_cast<int>(flag.kind)] : "",
                     flag.fallback.empty() || flag.fallback == "false"
                         ? ""
                         : fmt::format("  (default: {})", flag.fallback),
                     wrapped(flag.help, 6));
}

std::string list_names(std::string_view heading, const std::vector<std::string_view>& names) {
  if (names.empty()) return "";
  return fmt::format("  {}\n{}", heading, wrapped(fmt::to_string(fmt::join(names, ", ")), 6));
}

std::string describe(const FlagGroup& group, std::string_view topic) {
  const bool whole = topic.empty() || topic == "all" || mentions(group.title, topic);
  std::string text;
  std::vector<std::string_view> accepted;
  std::vector<std::string_view> refused;
  for (const Flag& flag : group.flags) {
    if (!whole && !mentions(flag.spellings, topic)) continue;
    if (flag.treatment == Treatment::kHonour) {
      text += describe(flag);
    } else if (!topic.empty()) {
      (flag.treatment == Treatment::kAccept ? accepted : refused).push_back(flag.name());
    }
  }
  text += list_names("Accepted, with no effect:", accepted);
  text += list_names("Not built yet, so refused unless given their default:", refused);
  return text.empty() ? "" : fmt::format("\n{}:\n{}", group.title, text);
}

}  // namespace

std::string command_help(const Command& command, std::string_view topic) {
  std::string text;
  for (const FlagGroup& group : command.groups) text += describe(group, topic);
  text += describe({"Environment", command.variables}, topic);
  if (text.empty()) throw UsageError("no flag or group matches {}; try --help=all", quote(topic));
  const bool is_general = topic.empty() || topic == "all";
  return fmt::format("{}{}{}", command.usage, is_general ? command.introduction : "", text);
}

std::optional<std::string> help_if_asked(const Command& command,
                                         std::span<const std::string> words) {
  for (const std::string& word : words) {
    if (word == "-h" || word == "--help") return command_help(command, "");
    if (word.starts_with("--help=")) return command_help(command, word.substr(word.find('=') + 1));
  }
  return std::nullopt;
}

bool printed_help(const Command& command, std::span<const std::string> words) {
  const std::optional<std::string> help = help_if_asked(command, words);
  if (help) fmt::print("{}", *help);
  return help.has_value();
}

}  // namespace foveal::cli
