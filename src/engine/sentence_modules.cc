#include "engine/sentence_modules.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/file.h"
#include "checkpoint/config.h"

namespace foveal {
namespace {

constexpr std::string_view kOnlyLastToken = "foveal pools only by the last token";

/// Older configs have a switch for each mode, and newer ones name it.
void require_last_token_pooling(const Config& config) {
  if (config.has("pooling_mode")) {
    if (config.texts("pooling_mode") == std::vector<std::string>{"lasttoken"}) return;
    config.refuse("pooling_mode", kOnlyLastToken);
  }
  for (const std::string& key : config.keys()) {
    if (!key.starts_with("pooling_mode_") || key == "pooling_mode_lasttoken") continue;
    config.require(key.c_str(), "false", kOnlyLastToken);
  }
  if (!config.flag("pooling_mode_lasttoken", false)) {
    config.refuse("pooling_mode_lasttoken", kOnlyLastToken);
  }
}

std::vector<TokenId> read_score_tokens(const Config& config) {
  std::vector<TokenId> tokens;
  for (const char* key : {"false_token_id", "true_token_id"}) {
    const int64_t id = config.integer(key, -1);
    if (id < 0 || id > Config::kLargestSize) {
      config.refuse(key, "foveal scores by the ids of two tokens, such as no and yes");
    }
    tokens.push_back(static_cast<TokenId>(id));
  }
  return tokens;
}

std::string read_default_prompt(const std::filesystem::path& folder) {
  const Config config = Config::read_if_present(folder / "config_sentence_transformers.json");
  const std::string name = config.text("default_prompt_name", "");
  return name.empty() ? "" : config.child("prompts").text(name.c_str());
}

}  // namespace

std::optional<SentenceModules> read_sentence_modules(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / "modules.json";
  if (!std::filesystem::exists(path)) return std::nullopt;
  const Config file =
      Config::parse(fmt::format(R"({{"list": {}}})", read_text(path)), path.string());
  const Json& list = file.content().at("list");
  SentenceModules modules{.default_prompt = read_default_prompt(folder)};
  for (size_t i = 0; i < list.size(); ++i) {
    if (!list.is_array() || !list[i].is_object()) {
      throw LoadError("{} must be a list of objects", path.string());
    }
    const Config module = file.with_content(list[i]);
    const std::string type = module.text("type");
    const std::string name =
        type.starts_with("sentence_transformers.") ? type.substr(type.rfind('.') + 1) : "";
    const auto own_config = [&] {
      const std::string place = module.text("path");
      if (place.find_first_of("/.") != std::string::npos) {
        module.refuse("path", "it must name a folder beside that file");
      }
      return Config::read(folder / place / "config.json");
    };
    if (name == "Pooling") {
      require_last_token_pooling(own_config());
      modules.pools = true;
    } else if (name == "LogitScore") {
      modules.score_tokens = read_score_tokens(own_config());
    } else if (name == "Normalize") {
      modules.normalizes = true;
    } else if (name != "Transformer") {
      module.refuse("type", "foveal has only Transformer, Pooling, Normalize and LogitScore");
    }
  }
  return modules;
}

}  // namespace foveal
