#include "cli/speculative_config.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/usage_error.h"

namespace foveal::cli {
namespace {

using Method = SpeculativeOptions::Method;

/// vLLM's keys that tune how its drafters run. None can change an answer.
constexpr std::string_view kTuningKeys[] = {"enforce_eager",
                                            "draft_tensor_parallel_size",
                                            "max_model_len",
                                            "moe_backend",
                                            "attention_backend",
                                            "use_local_argmax_reduction",
                                            "disable_padded_drafter_batch",
                                            "disable_by_batch_size",
                                            "disable_logprobs",
                                            "draft_sample_method",
                                            "enable_adaptive_verification"};

constexpr int kLongestMatch = 64;

void set_method(ServeOptions& options, const FlagValue& value, Method method) {
  Method& chosen = options.engine.speculative.method;
  if (chosen != Method::kAuto && chosen != method) {
    throw UsageError("{} is {}, but another setting names another method; keep one", value.label(),
                     quote(value.text()));
  }
  chosen = method;
}

std::vector<DraftConfig::FixedDepth> read_fixed_depths(const Json& json, const FlagValue& value) {
  constexpr std::string_view kForm = "a list of [fewest sequences, most sequences, drafts]";
  const auto is_count = [](const Json& number) {
    return number.is_number_integer() && number >= 0 && number <= FlagValue::kMaxInt;
  };
  if (!json.is_array()) value.reject(kForm);
  std::vector<DraftConfig::FixedDepth> depths;
  for (const Json& range : json) {
    if (!range.is_array() || range.size() != 3 || !std::ranges::all_of(range, is_count) ||
        range[0] > range[1]) {
      value.reject(kForm);
    }
    depths.push_back({range[0].get<int>(), range[1].get<int>(), range[2].get<int>()});
  }
  return depths;
}

std::vector<float> read_rates(const Json& json, const FlagValue& value) {
  constexpr std::string_view kForm = "a list of up to 15 chances from 1 to 0, none above the last";
  if (!json.is_array() || json.empty() || json.size() > kMaxDrafts) value.reject(kForm);
  std::vector<float> rates;
  for (const Json& rate : json) {
    if (!rate.is_number() || rate < 0 || rate.get<float>() > (rates.empty() ? 1 : rates.back())) {
      value.reject(kForm);
    }
    rates.push_back(rate.get<float>());
  }
  return rates;
}

/// As in vLLM: the rates with the least variance that give this many tokens a step.
std::vector<float> rates_for_length(double length) {
  std::vector<float> rates(kMaxDrafts);
  for (int i = 0; i < kMaxDrafts; ++i) {
    rates[i] = static_cast<float>(std::clamp(length - 1 - i, 0.0, 1.0));
  }
  return rates;
}

}  // namespace

void set_speculative_method(ServeOptions& options, const FlagValue& value) {
  const std::string name = value.words().empty() ? "" : value.words().front();
  if (name == "none") return set_method(options, value, Method::kNone);
  if (!value.optional_text()) return;
  if (name == "ngram" || name == "ngram_gpu") return set_method(options, value, Method::kNgram);
  if (name == "mtp" || name == "qwen3_5_mtp" || name == "qwen3_next_mtp" || name == "gemma4_mtp") {
    return set_method(options, value, Method::kMtp);
  }
  throw UsageError(
      "{} is {}, and that drafter is not built; use mtp, ngram or none, or leave it out for the "
      "default",
      value.label(), quote(value.text()));
}

void set_speculative_model(ServeOptions& options, const FlagValue& value) {
  const std::optional<std::string> name = value.optional_text();
  if (!name) return;
  if (name == "ngram" || name == "[ngram]") return set_method(options, value, Method::kNgram);
  set_method(options, value, Method::kMtp);
  options.engine.speculative.model = name;
}

void set_speculative_tokens(ServeOptions& options, const FlagValue& value) {
  if (!value.optional_text()) return;
  options.engine.speculative.drafts.max_drafts =
      static_cast<int>(std::min<int64_t>(value.integer(1), kMaxDrafts));
}

void set_speculative_config(ServeOptions& options, const FlagValue& value) {
  DraftConfig& drafts = options.engine.speculative.drafts;
  const Json config = value.json_object();
  bool synthetic = false;
  int synthetic_keys = 0;
  std::optional<double> length;
  for (const auto& [key, json] : config.items()) {
    if (json.is_null()) continue;
    const FlagValue member(fmt::format("{}.{}", value.label(), key),
                           {json.is_string() ? json.get<std::string>() : json.dump()});
    if (key == "method") {
      set_speculative_method(options, member);
    } else if (key == "model") {
      set_speculative_model(options, member);
    } else if (key == "num_speculative_tokens") {
      set_speculative_tokens(options, member);
    } else if (key == "prompt_lookup_min") {
      drafts.min_match = static_cast<int>(member.integer(1, kLongestMatch));
    } else if (key == "prompt_lookup_max") {
      drafts.max_match = static_cast<int>(member.integer(1, kLongestMatch));
    } else if (key == "num_speculative_tokens_per_batch_size") {
      drafts.fixed_depths = read_fixed_depths(json, member);
    } else if (key == "rejection_sample_method") {
      synthetic = member.choice({"standard", "synthetic"}) == 1;
    } else if (key == "synthetic_acceptance_rates") {
      drafts.synthetic_rates = read_rates(json, member);
      ++synthetic_keys;
    } else if (key == "synthetic_acceptance_length") {
      drafts.synthetic_rates = rates_for_length(length.emplace(member.number(1, kMaxDrafts + 1)));
      ++synthetic_keys;
    } else if (std::ranges::count(kTuningKeys, key) > 0) {
      options.without_effect.push_back(member.label());
    } else {
      throw UsageError(
          "{} does not take {}; it takes method, model, num_speculative_tokens, "
          "num_speculative_tokens_per_batch_size, prompt_lookup_min, prompt_lookup_max, "
          "rejection_sample_method, synthetic_acceptance_length and synthetic_acceptance_rates",
          value.label(), quote(key));
    }
  }
  if (synthetic_keys != (synthetic ? 1 : 0)) {
    throw UsageError(
        "{}: rejection_sample_method synthetic goes with exactly one of "
        "synthetic_acceptance_length and synthetic_acceptance_rates",
        value.label());
  }
  if (length > drafts.max_drafts + 1) {
    throw UsageError("{}: synthetic_acceptance_length is at most num_speculative_tokens + 1, or {}",
                     value.label(), drafts.max_drafts + 1);
  }
  if (!config.value("prompt_lookup_max", Json()).is_null() && drafts.min_match > drafts.max_match) {
    throw UsageError("{}: prompt_lookup_min ({}) must not exceed prompt_lookup_max ({})",
                     value.label(), drafts.min_match, drafts.max_match);
  }
}

}  // namespace foveal::cli
