#include "cli/config_file.h"

#include <yaml-cpp/yaml.h>

#include <nlohmann/json.hpp>

#include "base/file.h"
#include "cli/spelling.h"
#include "cli/usage_error.h"

namespace foveal::cli {
namespace {

// Aliases let a short file stand for any number of values.
constexpr int kMaxValues = 10'000;

Json scalar_to_json(const YAML::Node& node) {
  const std::string& text = node.Scalar();
  const bool quoted = node.Tag() != "?";
  if (quoted) return text;
  if (Json number = parse_json(text); number.is_number()) return number;
  if (const std::optional<bool> on = parse_switch(text)) return *on;
  return text;
}

Json to_json(const YAML::Node& node, int depth, int& values) {
  if (depth > kMaxJsonDepth || ++values > kMaxValues) {
    throw UsageError("a value has more than {} parts or {} levels", kMaxValues, kMaxJsonDepth);
  }
  if (node.IsNull()) return nullptr;
  if (node.IsScalar()) return scalar_to_json(node);
  Json json = node.IsMap() ? Json::object() : Json::array();
  for (const auto& entry : node) {
    if (node.IsMap()) {
      json[entry.first.Scalar()] = to_json(entry.second, depth + 1, values);
    } else {
      json.push_back(to_json(entry, depth + 1, values));
    }
  }
  return json;
}

std::string word_for(const Flag& flag, const YAML::Node& node, int& values) {
  if (node.IsScalar()) return node.Scalar();
  if (flag.kind != Flag::Kind::kJson && flag.treatment == Flag::Treatment::kHonour) {
    throw UsageError("{} takes {}", flag.name(),
                     flag.kind == Flag::Kind::kList ? "a list of words" : "one value");
  }
  return to_json(node, 0, values).dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::vector<Setting> read_settings(const Command& command, const std::filesystem::path& path) {
  const YAML::Node root = YAML::Load(read_text(path));
  if (!root.IsMap() && !root.IsNull()) throw UsageError("it must hold lines such as `port: 8000`");
  std::vector<std::string> words;
  std::vector<Setting> lists;  // Kept apart, since an item may look like a flag.
  int values = 0;
  for (const auto& entry : root) {
    const std::string name = "--" + entry.first.Scalar();
    const YAML::Node& node = entry.second;
    const Flag& flag = *resolve_flag(command, name.substr(0, name.find('.'))).flag;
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
  if (path.extension() != ".yaml" && path.extension() != ".yml") {
    FlagValue("--config", {path}).reject("a .yaml or .yml file");
  }
  try {
    return read_settings(command, path);
  } catch (const Error& error) {
    throw UsageError("--config {}: {}", quote(path.string()), error.what());
  } catch (const YAML::Exception& error) {
    // What follows a colon is the file's own text, which may be a key.
    throw UsageError("--config {}: line {} is not valid YAML ({})", quote(path.string()),
                     error.mark.line + 1, error.msg.substr(0, error.msg.find(':')));
  }
}

}  // namespace foveal::cli
