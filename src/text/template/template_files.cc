#include "text/template/template_files.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"

namespace foveal {
namespace {

namespace fs = std::filesystem;
using Templates = std::map<std::string, TemplateSource>;

// A dangling link counts, so that a damaged download is reported and not passed over.
bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

Json read_if_present(const fs::path& path) {
  return is_present(path) ? read_json_object(path) : Json::object();
}

const Json& member(const Json& object, const char* key) {
  static const Json absent;
  return object.contains(key) ? object[key] : absent;
}

// `chat_template` is one template, or a list of objects with `name` and `template`.
Templates templates_in(const Json& config, const fs::path& path) {
  Templates templates;
  const auto add = [&](const Json& name, const Json& text) {
    if (!name.is_string() || !text.is_string()) {
      throw LoadError(
          "chat_template in {} must be a string, or a list of objects with a name and "
          "a template",
          path.string());
    }
    templates[name.get<std::string>()] = {text.get<std::string>(), path.string()};
  };
  const Json& entry = member(config, "chat_template");
  if (entry.is_array()) {
    for (const Json& named : entry) add(member(named, "name"), member(named, "template"));
  } else if (entry.is_object()) {
    for (const auto& [name, text] : entry.items()) add(name, text);
  } else if (!entry.is_null()) {
    add("default", entry);
  }
  return templates;
}

Templates read_jinja_files(const fs::path& folder) {
  Templates templates;
  if (const fs::path path = folder / "chat_template.jinja"; is_present(path)) {
    templates["default"] = {read_text(path), path.string()};
  }
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(folder / "additional_chat_templates", absent)) {
    const fs::path& path = entry.path();
    if (path.extension() == ".jinja") templates[path.stem()] = {read_text(path), path.string()};
  }
  return templates;
}

// A token is a string, an object with `content`, or null for none.
void take_special_tokens(const Json& config, std::map<std::string, std::string>& tokens) {
  const auto take = [&](const std::string& name, const Json& token) {
    const Json& text = token.is_object() ? member(token, "content") : token;
    if (text.is_string()) tokens[name] = text.get<std::string>();
    if (text.is_null()) tokens.erase(name);
  };
  for (const auto& [name, token] : config.items()) {
    if (name.ends_with("_token")) take(name, token);
  }
  for (const char* group : {"model_specific_special_tokens", "extra_special_tokens"}) {
    if (!member(config, group).is_object()) continue;
    for (const auto& [name, token] : config[group].items()) take(name, token);
  }
}

}  // namespace

TemplateFiles read_template_files(const fs::path& folder) {
  const fs::path config_path = folder / "tokenizer_config.json";
  const Json config = read_if_present(config_path);

  TemplateFiles files{.templates = read_jinja_files(folder)};
  if (files.templates.empty()) {
    const fs::path path = folder / "chat_template.json";
    files.templates = templates_in(read_if_present(path), path);
  }
  if (files.templates.empty()) files.templates = templates_in(config, config_path);

  // The map is the older file: it overrides only a config from before `added_tokens_decoder`.
  const Json map = read_if_present(folder / "special_tokens_map.json");
  const bool map_wins = !config.contains("added_tokens_decoder");
  take_special_tokens(map_wins ? config : map, files.special_tokens);
  take_special_tokens(map_wins ? map : config, files.special_tokens);
  return files;
}

}  // namespace foveal
