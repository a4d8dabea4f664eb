#include "engine/generation_config.h"

#include <algorithm>
#include <set>
#include <string>

#include "base/error.h"
#include "engine/validation.h"

namespace foveal {
namespace {

constexpr const char* kFileName = "generation_config.json";

Config chosen_defaults(const EngineOptions& options, const Config& own) {
  if (options.generation_config == "auto") return own;
  if (options.generation_config == "vllm") return Config::parse("{}", "--generation-config");
  return Config::read(std::filesystem::path(options.generation_config) / kFileName);
}

Config read_overrides(const EngineOptions& options) {
  Config overrides =
      Config::parse(options.override_generation_config, "--override-generation-config");
  const std::set<std::string> known = {"temperature",        "top_p",         "top_k", "min_p",
                                       "repetition_penalty", "max_new_tokens"};
  for (const std::string& key : overrides.keys()) {
    if (!known.contains(key)) {
      overrides.refuse(key.c_str(),
                       "only temperature, top_p, top_k, min_p, repetition_penalty and "
                       "max_new_tokens can be set there");
    }
  }
  return overrides;
}

/// Checkpoints disagree on where they name the end of a turn, so every source counts.
std::vector<TokenId> read_end_tokens(std::initializer_list<Config> configs, const ModelInfo& info) {
  std::set<TokenId> tokens;
  for (const Config& config : configs) {
    for (const int token : config.integers("eos_token_id")) tokens.insert(token);
  }
  if (const std::optional<TokenId> token = info.tokenizer->end_token()) tokens.insert(*token);
  std::erase_if(tokens, [&](TokenId token) { return token < 0 || token >= info.vocabulary; });
  return {tokens.begin(), tokens.end()};
}

}  // namespace

void read_generation_config(const EngineOptions& options, const Config& config,
                            const std::filesystem::path& folder, ModelInfo& info) {
  const Config own = Config::read_if_present(folder / kFileName);
  const Config defaults = chosen_defaults(options, own).merged(read_overrides(options));
  info.end_tokens = read_end_tokens({config, config.child("text_config"), own, defaults}, info);

  SamplingParams& sampling = info.default_sampling;
  sampling.temperature = static_cast<float>(defaults.number("temperature", 1));
  sampling.top_p = static_cast<float>(defaults.number("top_p", 1));
  sampling.top_k =
      static_cast<int>(std::clamp<int64_t>(defaults.integer("top_k", 0), 0, info.vocabulary));
  sampling.min_p = static_cast<float>(defaults.number("min_p", 0));
  sampling.repetition_penalty = static_cast<float>(defaults.number("repetition_penalty", 1));
  if (defaults.has("max_new_tokens")) info.default_max_tokens = defaults.size("max_new_tokens");
  try {
    validate_sampling(sampling, info);
  } catch (const RequestError& error) {
    defaults.refuse(error.field().c_str(), error.what());
  }
}

}  // namespace foveal
