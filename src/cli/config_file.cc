#include "cli/config_file.h"

#include <yaml-cpp/yaml.h>

#include <nlohmann/json.hpp>

#include "base/file.h"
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

// The words that would say the same on the command line.
std::vector<std::string> words_for(const std::string& name, const YAML::Node& node, int& values) {
  const Flag& flag = find_flag(name.substr(0, name.find('.')));
  if (flag.name() == "--config") throw UsageError("one config file cannot name another");
  if (node.IsNull() || (node.IsSequence() && node.size() == 0 && flag.kind == Flag::Kind::kList)) {
    return {};
  }
  if (node.IsScalar()) return {name + "=" + node.Scalar()};
  const Json json = to_json(node, 0, values);
  if (flag.kind != Flag::Kind::kList) {
    if (flag.kind != Flag::Kind::kJson && flag.treatment == Flag::Treatment::kHonour) {
      throw UsageError("{} takes one value, not a list or a map", name);
    }
    return {name + "=" + json.dump(-1, ' ', false, Json::error_handler_t::replace)};
  }
  std::vector<std::string> words = {name};
  for (const YAML::Node& item : node) {
    if (node.IsMap()) throw UsageError("{} takes a list, not a map", name);
    words.push_back(item.IsScalar() ? item.Scalar() : "");
    if (words.back().starts_with('-')) throw UsageError("an item of {} starts with a dash", name);
  }
  return words;
}

std::vector<Setting> read_settings(const std::filesystem::path& path) {
  const YAML::Node root = YAML::Load(read_text(path));
  if (!root.IsMap() && !root.IsNull()) throw UsageError("it must hold lines such as `port: 8000`");
  std::vector<std::string> words;
  int values = 0;
  for (const auto& entry : root) {
    for (std::string& word : words_for("--" + entry.first.Scalar(), entry.second, values)) {
      words.push_back(std::move(word));
    }
  }
  return parse_command_line(words).settings;
}

}  // namespace

std::vector<Setting> read_config_file(const std::filesystem::path& path) {
  if (path.extension() != ".yaml" && path.extension() != ".yml") {
    FlagValue("--config", {path}).reject("a .yaml or .yml file");
  }
  try {
    return read_settings(path);
  } catch (const Error& error) {
    throw UsageError("--config {}: {}", quote(path.string()), error.what());
  } catch (const YAML::Exception& error) {
    throw UsageError("--config {}: line {} is not valid YAML ({})", quote(path.string()),
                     error.mark.line + 1, error.msg);
  }
}

}  // namespace foveal::cli
