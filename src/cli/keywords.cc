#include "cli/keywords.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/spelling.h"
#include "cli/usage_error.h"

namespace foveal::cli {
namespace {

Command library_command() { return engine_command("LLM", "", {}); }

std::string keyword_of(std::string_view flag) {
  std::string keyword(flag.substr(flag.find_first_not_of('-')));
  std::ranges::replace(keyword, '-', '_');
  return keyword;
}

const Flag& flag_of(const Command& command, const std::string& keyword) {
  std::string name = "--" + keyword;
  std::ranges::replace(name, '_', '-');
  if (const Flag* flag = find_flag(command, name)) return *flag;
  if (find_flag(serve_command(), name)) {
    throw UsageError("{} is a setting of the server alone; leave it out", keyword);
  }
  const std::optional<Spelling> nearest = nearest_spelling(command, name);
  if (!nearest) throw UsageError("unknown keyword {}", quote(keyword));
  throw UsageError("unknown keyword {}; did you mean {}?", quote(keyword),
                   keyword_of(nearest->flag->name()));
}

std::vector<std::string> words_of(const Flag& flag, const std::string& keyword, const Json& value) {
  const bool is_list = flag.kind == Flag::Kind::kList;
  const bool takes_json =
      flag.kind == Flag::Kind::kJson || flag.treatment != Flag::Treatment::kHonour;
  std::vector<std::string> words;
  for (const Json& item : is_list&& value.is_array() ? value : Json::array({value})) {
    if (item.is_structured() && !takes_json) {
      throw UsageError("{} takes {}, not {}", keyword, is_list ? "a list of strings" : "one value",
                       item.is_array() ? "a list" : "a dict");
    }
    words.push_back(item.is_string() ? item.get<std::string>() : item.dump());
  }
  return words;
}

}  // namespace

ServeOptions parse_keywords(std::string_view keywords, std::span<const std::string> variables) {
  const Json given = parse_json(keywords);
  if (!given.is_object()) {
    throw UsageError("keywords must be plain data, with finite numbers and at most {} levels",
                     kMaxJsonDepth);
  }
  const Command command = library_command();
  CommandLine line;
  for (const auto& [keyword, value] : given.items()) {
    const Flag& flag = flag_of(command, keyword);
    if (value.is_null() || (value.is_array() && value.empty())) continue;
    line.settings.push_back({&flag, FlagValue(keyword, words_of(flag, keyword, value))});
  }
  try {
    return to_serve_options(Settings(command, std::move(line), variables));
  } catch (const UsageError& error) {
    throw UsageError("{}", spell_as_keywords(error.what()));
  }
}

std::string list_keywords() {
  static constexpr const char* kTypes[] = {"bool",
                                           "str",
                                           "int",
                                           "int | str",
                                           "float",
                                           "str | bool",
                                           "str | Sequence[str]",
                                           "Mapping[str, Any] | str"};
  static constexpr const char* kTreatments[] = {"honour", "accept", "refuse"};
  Json list = Json::array();
  for (const FlagGroup& group : library_command().groups) {
    for (const Flag& flag : group.flags) {
      const bool typed =
          flag.treatment == Flag::Treatment::kHonour || flag.kind == Flag::Kind::kSwitch;
      list.push_back({{"name", keyword_of(flag.name())},
                      {"type", typed ? kTypes[static_cast<int>(flag.kind)] : "Any"},
                      {"treatment", kTreatments[static_cast<int>(flag.treatment)]},
                      {"default", flag.fallback},
                      {"help", spell_as_keywords(flag.help)},
                      {"group", group.title}});
    }
  }
  return list.dump();
}

std::string spell_as_keywords(std::string_view message) {
  const Command command = library_command();
  std::string spelled;
  for (size_t start = 0; (start = message.find("--")) != std::string_view::npos;) {
    const std::string_view word = message.substr(
        start, message.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-", start) - start);
    spelled += message.substr(0, start);
    if (find_flag(command, word)) {
      spelled += keyword_of(word);
    } else if (word.starts_with("--no-") &&
               find_flag(command, fmt::format("-{}", word.substr(4)))) {
      spelled += keyword_of(word.substr(4)) + "=False";
    } else {
      spelled += word;
    }
    message.remove_prefix(start + word.size());
  }
  return spelled.append(message);
}

}  // namespace foveal::cli
