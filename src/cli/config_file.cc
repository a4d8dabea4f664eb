#include "cli/config_file.h"

#include <strings.h>

#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/file.h"
#include "cli/spelling.h"
#include "cli/usage_error.h"
#include "cli/yaml_document.h"

namespace foveal::cli {
namespace {

// Aliases let a short file stand for any number of values.
constexpr int kMaxValues = 10'000;

Json scalar_to_json(const YAML::Node& node) {
  const std::string& text = node.Scalar();
  const bool quoted = node.Tag() != "?";
  if (quoted) return text;
  if (Json number = yaml_number(text); number.is_number()) return number;
  if (Json number = parse_json(text); number.is_number()) return number;
  if (const std::optional<bool> on = parse_switch(text)) return *on;
  return text;
}

void count_value(int depth, int& values) {
  if (depth > kMaxJsonDepth || ++values > kMaxValues) {
    throw UsageError("a value has more than {} parts or {} levels", kMaxValues, kMaxJsonDepth);
  }
}

struct YamlEntry {
  std::string key;
  int line = 0;
  YAML::Node value;
};

/// The key is not shown, since it may be a secret that lost its colon.
[[noreturn]] void refuse_repeat(int first_line, int second_line) {
  throw UsageError("line {} sets again what line {} has set; keep one of them", second_line,
                   first_line);
}

bool is_same_scalar(const YAML::Node& first, const YAML::Node& second) {
  return first.IsScalar() && second.IsScalar() && first.Scalar() == second.Scalar();
}

/// A map's entries, each key once. Those that `<<` merges in give way to its own, as in PyYAML.
std::vector<YamlEntry> entries_of(const YAML::Node& map, int depth, int& values) {
  count_value(depth, values);
  std::vector<YamlEntry> entries;
  std::map<std::string, size_t> places;
  std::vector<YAML::Node> merged;
  for (const auto& pair : map) {
    const int line = pair.first.Mark().line + 1;
    if (!pair.first.IsScalar()) throw UsageError("line {} has a key that is not a word", line);
    const std::string& key = pair.first.Scalar();
    if (key == "<<" && pair.second.IsSequence()) {
      for (const YAML::Node& item : pair.second) merged.push_back(item);
    } else if (key == "<<") {
      merged.push_back(pair.second);
    } else if (const auto [place, is_new] = places.emplace(key, entries.size()); is_new) {
      entries.push_back({key, line, pair.second});
    } else if (!is_same_scalar(entries[place->second].value, pair.second)) {
      refuse_repeat(entries[place->second].line, line);
    }
  }
  for (const YAML::Node& other : merged) {
    if (!other.IsMap()) throw UsageError("`<<` at line {} takes maps", other.Mark().line + 1);
    for (const YamlEntry& entry : entries_of(other, depth + 1, values)) {
      count_value(depth, values);
      if (places.emplace(entry.key, entries.size()).second) entries.push_back(entry);
    }
  }
  return entries;
}

Json to_json(const YAML::Node& node, int depth, int& values) {
  count_value(depth, values);
  if (node.IsNull()) return nullptr;
  if (node.IsScalar()) return scalar_to_json(node);
  Json json = node.IsMap() ? Json::object() : Json::array();
  if (node.IsMap()) {
    for (const YamlEntry& entry : entries_of(node, depth, values)) {
      json[entry.key] = to_json(entry.value, depth + 1, values);
    }
  } else {
    for (const YAML::Node& item : node) json.push_back(to_json(item, depth + 1, values));
  }
  return json;
}

std::string word_for(const Flag& flag, const YAML::Node& node, int& values) {
  if (node.IsScalar()) {
    // A name or a key stays as it is written, even if it looks like a number.
    const bool is_text = flag.treatment == Flag::Treatment::kHonour && !flag.takes_number() &&
                         flag.kind != Flag::Kind::kJson;
    const Json value = is_text ? Json(node.Scalar()) : scalar_to_json(node);
    const bool converts = value.is_number() || (value.is_boolean() && flag.kind == kJson);
    return converts ? value.dump() : node.Scalar();
  }
  if (flag.kind != Flag::Kind::kJson && flag.treatment == Flag::Treatment::kHonour) {
    throw UsageError("{} takes {}", flag.name(),
                     flag.kind == Flag::Kind::kList ? "a list of words" : "one value");
  }
  return to_json(node, 0, values).dump(-1, ' ', false, Json::error_handler_t::replace);
}

/// Notices two keys that are spelled differently but set one thing, as `max_model_len` and
/// `max-model-len` do, or `hf-overrides` and `hf-overrides.a`.
class RepeatedSettings {
 public:
  void add(const YamlEntry& entry, const Spelling& spelling) {
    const std::string_view flag = spelling.flag->name();
    std::string path(flag.ends_with('*') ? spelling.text : flag);
    if (const size_t dot = entry.key.find('.'); dot != std::string::npos) {
      path += entry.key.substr(dot);
    }
    path += '.';
    for (const Seen& other : seen_) {
      if (!path.starts_with(other.path) && !other.path.starts_with(path)) continue;
      const bool agrees = path == other.path && spelling.negated == other.negated &&
                          is_same_scalar(entry.value, other.entry->value);
      if (!agrees) refuse_repeat(other.entry->line, entry.line);
    }
    seen_.push_back({std::move(path), spelling.negated, &entry});
  }

 private:
  struct Seen {
    std::string path;
    bool negated = false;
    const YamlEntry* entry = nullptr;
  };

  std::vector<Seen> seen_;
};

std::vector<Setting> read_settings(const Command& command, const std::filesystem::path& path) {
  const YAML::Node root = load_yaml_document(read_text(path));
  if (!root.IsMap() && !root.IsNull()) throw UsageError("it must hold lines such as `port: 8000`");
  std::vector<std::string> words;
  std::vector<Setting> lists;  // Kept apart, since an item may look like a flag.
  int values = 0;
  const std::vector<YamlEntry> entries = entries_of(root, 0, values);
  RepeatedSettings repeats;
  for (const YamlEntry& entry : entries) {
    count_value(0, values);
    const std::string name = "--" + entry.key;
    const YAML::Node& node = entry.value;
    const Spelling spelling = resolve_flag(command, name.substr(0, name.find('.')));
    const Flag& flag = *spelling.flag;
    if (!node.IsNull()) repeats.add(entry, spelling);
    if (flag.name() == "--config") throw UsageError("one config file cannot name another");
    if (flag.kind == Flag::Kind::kList && node.IsSequence()) {
      std::vector<std::string> items;
      for (const YAML::Node& item : node) items.push_back(word_for(flag, item, values));
      if (!items.empty()) lists.push_back({&flag, FlagValue(name, std::move(items))});
    } else if (!node.IsNull()) {
      words.push_back(name + "=" + word_for(flag, node, values));
    }
  }
  std::vector<Setting> settings = read_command_line(command, words).settings;
  for (Setting& list : lists) override_with(settings, std::move(list));
  return settings;
}

}  // namespace

std::vector<Setting> read_config_file(const Command& command, const std::filesystem::path& path) {
  const std::string extension = path.extension();
  if (strcasecmp(extension.c_str(), ".yaml") != 0 && strcasecmp(extension.c_str(), ".yml") != 0) {
    FlagValue("--config", {path}).reject("a .yaml or .yml file");
  }
  try {
    return read_settings(command, path);
  } catch (const Error& error) {
    throw UsageError("--config {}: {}", quote(path.string()), error.what());
  }
}

}  // namespace foveal::cli
