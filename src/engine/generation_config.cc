#include "engine/generation_config.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <string>
#include <utility>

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
  const std::set<std::string> known = {"do_sample",
                                       "temperature",
                                       "top_p",
                                       "top_k",
                                       "min_p",
                                       "repetition_penalty",
                                       "presence_penalty",
                                       "frequency_penalty",
                                       "max_new_tokens"};
  for (const std::string& key : overrides.keys()) {
    if (overrides.has(key.c_str()) && !known.contains(key)) {
      overrides.refuse(key.c_str(),
                       fmt::format("only {} can be set there", fmt::join(known, ", ")));
    }
  }
  return overrides;
}

/// Refuses the defaults with which transformers or vLLM would write another reply than foveal.
void refuse_other_defaults(const Config& defaults) {
  // Each with the value at which it has no effect.
  constexpr std::pair<const char*, const char*> kNotBuilt[] = {
      {"bad_words_ids", "null"},
      {"begin_suppress_tokens", "null"},
      {"constraints", "null"},
      {"dola_layers", "null"},
      {"encoder_no_repeat_ngram_size", "0"},
      {"encoder_repetition_penalty", "1"},
      {"epsilon_cutoff", "0"},
      {"eta_cutoff", "0"},
      {"exponential_decay_length_penalty", "null"},
      {"force_words_ids", "null"},
      {"forced_bos_token_id", "null"},
      {"forced_eos_token_id", "null"},
      {"guidance_scale", "1"},
      {"max_time", "null"},
      {"min_length", "0"},
      {"min_new_tokens", "0"},
      {"no_repeat_ngram_size", "0"},
      {"num_beams", "1"},
      {"num_return_sequences", "1"},
      {"penalty_alpha", "0"},
      {"sequence_bias", "null"},
      {"skip_special_tokens", "true"},
      {"stop_strings", "null"},
      {"suppress_tokens", "null"},
      {"token_healing", "false"},
      {"top_h", "null"},
      {"typical_p", "1"},
      {"watermarking_config", "null"}};
  for (const auto& [key, neutral] : kNotBuilt) {
    defaults.require(key, neutral,
                     fmt::format("foveal has no such default; to serve without it, pass "
                                 R"(--override-generation-config '{{"{}": null}}')",
                                 key));
  }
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
  const Config overrides = read_overrides(options);
  const Config defaults = chosen_defaults(options, own).merged(overrides);
  refuse_other_defaults(defaults);
  info.end_tokens = read_end_tokens({config, config.child("text_config"), own, defaults}, info);

  SamplingParams& sampling = info.default_sampling;
  const bool samples =
      overrides.flag("do_sample", overrides.has("temperature") || defaults.flag("do_sample", true));
  sampling.temperature = samples ? static_cast<float>(defaults.number("temperature", 1)) : 0;
  sampling.top_p = static_cast<float>(defaults.number("top_p", 1));
  sampling.top_k =
      static_cast<int>(std::clamp<int64_t>(defaults.integer("top_k", 0), 0, info.vocabulary));
  sampling.min_p = static_cast<float>(defaults.number("min_p", 0));
  sampling.repetition_penalty = static_cast<float>(defaults.number("repetition_penalty", 1));
  sampling.presence_penalty = static_cast<float>(defaults.number("presence_penalty", 0));
  sampling.frequency_penalty = static_cast<float>(defaults.number("frequency_penalty", 0));
  if (defaults.has("max_new_tokens")) info.default_max_tokens = defaults.size("max_new_tokens");
  try {
    validate_sampling(sampling, info);
  } catch (const RequestError& error) {
    defaults.refuse(error.field().c_str(), error.what());
  }
}

}  // namespace foveal
