#include "server/api/generation_fields.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "server/api/structure_fields.h"

namespace foveal {
namespace {

constexpr float kMaxLogitBias = 100;

std::vector<std::pair<TokenId, float>> read_logit_bias(const Field& field) {
  std::map<TokenId, float> biases;  // "7" and "07" are one id.
  for (const auto& [key, bias] : field.members()) {
    TokenId id = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
    if (error != std::errc() || end != key.data() + key.size()) {
      throw bad_value(field.path(), "its keys must be token ids, not {}", quote(key));
    }
    biases[id] = std::clamp(bias.number(), -kMaxLogitBias, kMaxLogitBias);
  }
  return {biases.begin(), biases.end()};
}

void read_sampling(Body& body, SamplingParams& sampling) {
  sampling.temperature = body["temperature"].number_or(sampling.temperature);
  sampling.top_p = body["top_p"].number_or(sampling.top_p);
  sampling.top_k = body["top_k"].integer_or(sampling.top_k);
  sampling.min_p = body["min_p"].number_or(sampling.min_p);
  sampling.repetition_penalty = body["repetition_penalty"].number_or(sampling.repetition_penalty);
  sampling.frequency_penalty = body["frequency_penalty"].number_or(sampling.frequency_penalty);
  sampling.presence_penalty = body["presence_penalty"].number_or(sampling.presence_penalty);
  sampling.min_tokens = body["min_tokens"].integer_or(0);
  sampling.ignore_eos = body["ignore_eos"].boolean_or(false);
  sampling.logit_bias = read_logit_bias(body["logit_bias"]);
  sampling.prompt_logprobs = body["prompt_logprobs"].at_least(-1);
  if (const Field priority = body["priority"]) sampling.priority = priority.wide_integer();
  if (const Field seed = body["seed"]; seed && seed.wide_integer() != -1) {
    sampling.seed = seed.wide_integer();
  }
  if (const Field ids = body["stop_token_ids"]) sampling.stop_token_ids = ids.token_ids();
  if (const Field ids = body["allowed_token_ids"]) {
    if (ids.size() == 0) throw bad_value(ids.path(), "must hold an id; leave it out to allow all");
    sampling.allowed_token_ids = ids.token_ids();
  }
}

std::vector<std::string> read_stop(const Field& field) {
  if (!field) return {};
  if (field.is_text()) return {std::string(field.text())};
  if (!field.is_list()) throw field.mismatch("a string or a list of strings");
  std::vector<std::string> stops(field.size());
  for (size_t i = 0; i < stops.size(); ++i) stops[i] = field.item(i).text();
  return stops;
}

RepetitionDetection read_repetition_detection(const Field& field) {
  return {.max_pattern_size = field["max_pattern_size"].integer_or(0),
          .min_pattern_size = field["min_pattern_size"].integer_or(0),
          .min_count = field["min_count"].integer_or(0)};
}

}  // namespace

GenerationParams read_generation_fields(Body& body, const SamplingParams& defaults) {
  GenerationParams params{
      .sampling = defaults,
      .n = body["n"].integer_or(1),
      .stop = read_stop(body["stop"]),
      .include_stop_str_in_output = body["include_stop_str_in_output"].boolean_or(false),
      .skip_special_tokens = body["skip_special_tokens"].boolean_or(true),
      .detokenize = body["detokenize"].boolean_or(true),
      .repetition_detection = read_repetition_detection(body["repetition_detection"]),
      .thinking_token_budget = body["thinking_token_budget"].at_least(-1),
      .stream_interval = body["stream_interval"].at_least(1).value_or(1)};
  if (params.thinking_token_budget == -1) params.thinking_token_budget.reset();
  read_sampling(body, params.sampling);
  read_structure_fields(body, params);

  // Known, but without effect: no tokenizer that foveal reads puts spaces between special tokens.
  body["spaces_between_special_tokens"].boolean_or(true);
  return params;
}

}  // namespace foveal
