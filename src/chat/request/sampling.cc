#include "chat/request/sampling.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/limits.h"
#include "engine/validation.h"

namespace foveal {
namespace {

constexpr int kMaxPatternTokens = 8192;

void check_stops(const GenerationParams& params, int max_strings) {
  const RequestLimits& limits = request_limits();
  const std::string& field = params.names.stop;
  require_at_most(max_strings, params.stop.size(), "strings", field, "VLLM_MAX_STOP_STRINGS");
  for (const std::string& stop : params.stop) {
    if (stop.empty()) throw bad_value(field, "a stop string must not be empty");
    require_at_most(limits.stop_length, stop.size(), "bytes in one string", field,
                    "FOVEAL_MAX_STOP_LENGTH");
  }
  require_at_most(limits.stop_token_ids, params.sampling.stop_token_ids.size(), "ids",
                  "stop_token_ids", "VLLM_MAX_STOP_TOKEN_IDS");
}

void check_choice_count(const GenerationParams& params, const PromptRequest& request,
                        const ChatOptions& options) {
  const size_t prompts = request.conversation ? 1 : request.plain_prompts.size();
  if (prompts == 0) throw bad_value("prompt", "must hold at least one prompt");
  require_at_most(options.max_completion_prompts, prompts, "prompts", "prompt",
                  "VLLM_MAX_COMPLETION_PROMPTS");
  if (params.n < 1) throw bad_value("n", "must be at least 1, not {}", params.n);
  const size_t choices = prompts * params.n;
  require_at_most(options.max_n, choices, "choices in all", "n", "VLLM_MAX_N_SEQUENCES");
  // The engine holds a copy of these lists for each choice.
  const SamplingParams& sampling = params.sampling;
  const size_t listed = sampling.logit_bias.size() + sampling.allowed_token_ids.size() +
                        sampling.stop_token_ids.size();
  if (const size_t most = request_limits().listed_tokens; choices * listed > most) {
    throw bad_value("n",
                    "{} choices times the {} ids in logit_bias, allowed_token_ids and "
                    "stop_token_ids are over {}; split the request, or raise "
                    "FOVEAL_MAX_LISTED_TOKENS",
                    choices, listed, most);
  }
}

void check_repetition_detection(const RepetitionDetection& settings) {
  const auto [longest, shortest, count] = settings;
  if (longest < 0 || longest > kMaxPatternTokens) {
    throw bad_value("repetition_detection.max_pattern_size", "must be from 0 (off) to {}, not {}",
                    kMaxPatternTokens, longest);
  }
  if (shortest < 0 || shortest > longest) {
    throw bad_value("repetition_detection.min_pattern_size",
                    "must be from 0 to max_pattern_size ({}), not {}", longest, shortest);
  }
  if (longest > 0 && count < 2) {
    throw bad_value("repetition_detection.min_count", "must be at least 2, not {}", count);
  }
}

void check_text_is_made(const GenerationParams& params) {
  if (params.detokenize) return;
  if (!params.stop.empty()) {
    throw bad_value("stop", "needs detokenize to be true; or use stop_token_ids");
  }
  if (params.tool_choice.mode != ToolChoice::Mode::kNone) {
    throw bad_value("tool_choice", "needs detokenize to be true, unless it is \"none\"");
  }
}

/// A search ranks by the model's own logprobs, so nothing may change or constrain them.
void check_beam_search(const GenerationParams& params, const ModelInfo& model) {
  constexpr float kMostPenalty = 10;
  if (!params.use_beam_search) {
    if (params.length_penalty == 1) return;
    throw bad_value("length_penalty", "needs use_beam_search to be true");
  }
  if (std::abs(params.length_penalty) > kMostPenalty) {
    throw bad_value("length_penalty", "must be from -{0} to {0}, not {1}", kMostPenalty,
                    params.length_penalty);
  }
  if (model.reports_logits) {
    throw bad_value("use_beam_search", "needs logprobs, but --logprobs-mode gives logits");
  }
  if (params.n > model.max_logprobs / 2) {
    throw bad_value("n", "a search with {} beams needs --max-logprobs of {}, but it is {}",
                    params.n, 2 * int64_t{params.n}, model.max_logprobs);
  }
  const SamplingParams& sampling = params.sampling;
  const std::pair<std::string_view, bool> settings[] = {
      {params.names.structured_output, params.structured_output.has_value()},
      {params.tool_choice.field, params.tool_choice.mode != ToolChoice::Mode::kNone},
      {params.names.thinking_token_budget, params.thinking_token_budget.has_value()},
      {params.names.max_tokens, params.max_tokens == 0},
      {"min_tokens", sampling.min_tokens > 0},
      {"logit_bias", !sampling.logit_bias.empty()},
      {"allowed_token_ids", !sampling.allowed_token_ids.empty()},
      {"bad_words", sampling.bad_words != nullptr},
      {"vllm_xargs", sampling.no_repeat_ngram_size > 0},
      {"logprob_token_ids", !sampling.logprob_token_ids.empty()},
      {"repetition_penalty", sampling.repetition_penalty != 1},
      {"frequency_penalty", sampling.frequency_penalty != 0},
      {"presence_penalty", sampling.presence_penalty != 0}};
  for (const auto& [field, is_set] : settings) {
    if (!is_set) continue;
    throw bad_value(std::string(field),
                    "does not work with use_beam_search; leave out one of them");
  }
}

void check_replica(std::optional<int> rank, const Engine& engine) {
  if (!rank) return;
  const int64_t size = std::ssize(engine.replicas());
  if (*rank >= 0 && *rank < size) return;
  throw bad_value("data_parallel_rank",
                  "must be from 0 to {}, as --data-parallel-size is {}, not {}", size - 1, size,
                  *rank);
}

/// Returns none where drafts are off, so that a reply counts none as rejected.
std::vector<TokenId> tokens_of_prediction(Prediction prediction, const ModelInfo& model) {
  const auto* text = std::get_if<std::string>(&prediction);
  const size_t size = std::visit([](const auto& content) { return content.size(); }, prediction);
  if (size > kMaxLookupBytes) {
    throw bad_value("prediction", "must have at most {} {}, not {}; send only its start",
                    kMaxLookupBytes, text ? "bytes" : "tokens", size);
  }
  std::vector<TokenId> tokens;
  if (!text) tokens = std::get<1>(std::move(prediction));
  for (const TokenId token : tokens) {
    if (token >= 0 && token < model.vocabulary) continue;
    throw bad_value("prediction", "token ids must be from 0 to {}, not {}", model.vocabulary - 1,
                    token);
  }
  if (model.max_drafts == 0) return {};
  return text ? model.tokenizer->encode(*text, false) : tokens;
}

}  // namespace

void normalize(GenerationParams& params, const PromptRequest& request, const Engine& engine,
               const ChatOptions& options) {
  if (engine.info().pooling && !params.pooling) throw wrong_task(engine.info());
  check_choice_count(params, request, options);
  check_stops(params, options.max_stop_strings);
  check_repetition_detection(params.repetition_detection);
  check_text_is_made(params);
  check_replica(params.data_parallel_rank, engine);

  const ModelInfo& model = engine.info();
  check_beam_search(params, model);
  SamplingParams& sampling = params.sampling;
  if (params.prediction) {
    sampling.prediction = std::make_shared<const std::vector<TokenId>>(
        tokens_of_prediction(std::move(*params.prediction), model));
  }
  if (sampling.top_k == -1) sampling.top_k = 0;
  if (sampling.logprobs == -1) sampling.logprobs = model.vocabulary;
  if (sampling.prompt_logprobs == -1) sampling.prompt_logprobs = model.vocabulary;

  // Validate with a prompt of one token, so that a bad value is refused before any media is
  // fetched.
  sampling.max_tokens = output_limit(params, 1, model);
  validate(engine, Prompt{.tokens = {0}}, sampling, params.names, "prompt");

  if (sampling.temperature == 0) {
    if (params.n > 1 && !params.use_beam_search) {
      throw bad_value("n", "must be 1 when temperature is 0, as every choice would be the same");
    }
    sampling.top_p = 1;
    sampling.top_k = 0;
    sampling.min_p = 0;
  }
}

PromptLimit prompt_limit(const GenerationParams& params, const PromptRequest& request,
                         const ModelInfo& model) {
  // Claude Code compacts its history when an error says "prompt is too long".
  PromptLimit limit{
      .max_tokens = model.max_model_len - (params.max_tokens == 0 ? 0 : 1),
      .reason = fmt::format("this model's maximum context length is {} tokens, the reply "
                            "included, so the prompt is too long; shorten it, or raise "
                            "--max-model-len",
                            model.max_model_len),
      .truncate_to = request.truncate_prompt_tokens};
  if (params.pooling) {
    limit.reason = fmt::format(
        "this model's maximum context length is {} tokens; shorten the input, set "
        "truncate_prompt_tokens, or raise --max-model-len",
        model.max_model_len);
  }
  if (limit.truncate_to == PromptRequest::kToFit) {
    const int reply = params.max_tokens.value_or(params.default_max_tokens.value_or(1));
    // A reply that may take the whole context gets what the prompt leaves.
    limit.truncate_to =
        std::max(model.max_model_len - (reply < model.max_model_len ? reply : 1), 1);
  }
  return limit;
}

PromptLimit tokenize_limit(const ModelInfo& model) {
  constexpr int kUsualTokens = 1 << 20;
  const size_t given = request_limits().tokenize_tokens;
  const int most =
      given > 0 ? static_cast<int>(given) : std::max(kUsualTokens, model.max_model_len);
  return {.max_tokens = most,
          .reason = fmt::format(
              "at most {} are counted at once; split it, or raise --max-tokenize-tokens", most)};
}

int output_limit(const GenerationParams& params, int prompt_tokens, const ModelInfo& model) {
  const int room = model.max_model_len - prompt_tokens;
  if (!params.max_tokens) {
    return std::min(room,
                    params.default_max_tokens.value_or(model.default_max_tokens.value_or(room)));
  }
  if (*params.max_tokens > model.max_model_len) {
    throw bad_value(params.names.max_tokens,
                    "this model's maximum context length is {} tokens, too few for a reply of {}; "
                    "ask for fewer, or raise --max-model-len",
                    model.max_model_len, *params.max_tokens);
  }
  return std::min(room, *params.max_tokens);
}

void validate(const Engine& engine, const Prompt& prompt, const SamplingParams& sampling,
              const FieldNames& names, const std::string& prompt_field) {
  try {
    engine.validate(prompt, sampling);
  } catch (const RequestError& error) {
    const std::string& field = error.field();
    if (field.empty()) throw error.at(prompt_field);
    const std::pair<std::string_view, const std::string*> renamings[] = {
        {"max_tokens", &names.max_tokens},
        {"logprobs", &names.logprobs},
        {"prompt_logprobs", &names.prompt_logprobs},
        {"thinking_token_budget", &names.thinking_token_budget},
        {"prompt", &prompt_field}};
    for (const auto& [engine_name, name] : renamings) {
      if (field == engine_name) throw with_field(error, *name);
    }
    throw;
  }
}

}  // namespace foveal
