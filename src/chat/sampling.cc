#include "chat/sampling.h"

#include <algorithm>
#include <utility>

namespace foveal {
namespace {

constexpr size_t kMaxStopBytes = size_t{16} << 10;
constexpr int kMaxPatternTokens = 8192;
constexpr size_t kMaxListedTokens = size_t{1} << 24;

void check_stop_strings(const std::vector<std::string>& stops, int max_count) {
  if (std::cmp_greater(stops.size(), max_count)) {
    throw bad_value("stop", "has {} strings, but at most {} are allowed (VLLM_MAX_STOP_STRINGS)",
                    stops.size(), max_count);
  }
  for (const std::string& stop : stops) {
    if (stop.empty() || stop.size() > kMaxStopBytes) {
      throw bad_value("stop", "a stop string must have 1 to {} bytes, not {}", kMaxStopBytes,
                      stop.size());
    }
  }
}

void check_choice_count(const GenerationParams& params, const PromptRequest& request,
                        const ChatOptions& options) {
  const size_t prompts = request.conversation ? 1 : request.plain_prompts.size();
  if (prompts == 0 || std::cmp_greater(prompts, options.max_completion_prompts)) {
    throw bad_value("prompt", "must hold 1 to {} prompts (VLLM_MAX_COMPLETION_PROMPTS), not {}",
                    options.max_completion_prompts, prompts);
  }
  if (params.n < 1) throw bad_value("n", "must be at least 1, not {}", params.n);
  const size_t choices = prompts * params.n;
  if (std::cmp_greater(choices, options.max_n)) {
    throw bad_value("n", "asks for {} choices, but at most {} are allowed (VLLM_MAX_N_SEQUENCES)",
                    choices, options.max_n);
  }
  // The engine holds a copy of these lists for each choice.
  const SamplingParams& sampling = params.sampling;
  const size_t listed = sampling.logit_bias.size() + sampling.allowed_token_ids.size() +
                        sampling.stop_token_ids.size();
  if (choices * listed > kMaxListedTokens) {
    throw bad_value("n",
                    "{} choices are too many for the {} ids in logit_bias, allowed_token_ids and "
                    "stop_token_ids; split the request",
                    choices, listed);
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

void check_replica(std::optional<int> rank, const Engine& engine) {
  if (!rank) return;
  const int64_t size = std::ssize(engine.replicas());
  if (*rank >= 0 && *rank < size) return;
  throw bad_value("data_parallel_rank",
                  "must be from 0 to {}, as --data-parallel-size is {}, not {}", size - 1, size,
                  *rank);
}

}  // namespace

void normalize(GenerationParams& params, const PromptRequest& request, const Engine& engine,
               const ChatOptions& options) {
  check_choice_count(params, request, options);
  check_stop_strings(params.stop, options.max_stop_strings);
  check_repetition_detection(params.repetition_detection);
  check_text_is_made(params);
  check_replica(params.data_parallel_rank, engine);

  const ModelInfo& model = engine.info();
  SamplingParams& sampling = params.sampling;
  if (sampling.top_k == -1) sampling.top_k = 0;
  if (sampling.logprobs == -1) sampling.logprobs = model.vocabulary;
  if (sampling.prompt_logprobs == -1) sampling.prompt_logprobs = model.vocabulary;

  // The shortest prompt stands in, so that a bad value is refused before any media is fetched.
  sampling.max_tokens = output_limit(params, 1, model);
  validate(engine, Prompt{.tokens = {0}}, sampling, params.names, "prompt");

  if (sampling.temperature == 0) {
    if (params.n > 1) {
      throw bad_value("n", "must be 1 when temperature is 0, as every choice would be the same");
    }
    sampling.top_p = 1;
    sampling.top_k = 0;
    sampling.min_p = 0;
  }
}

PromptLimit prompt_limit(const GenerationParams& params, const PromptRequest& request,
                         const ModelInfo& model) {
  PromptLimit limit{
      .max_tokens = model.max_model_len - (params.max_tokens == 0 ? 0 : 1),
      .reason = fmt::format("this model's maximum context length is {} tokens, the reply "
                            "included; shorten the prompt, or raise --max-model-len",
                            model.max_model_len),
      .truncate_to = request.truncate_prompt_tokens};
  if (limit.truncate_to == PromptRequest::kToFit) {
    const int reply = params.max_tokens.value_or(params.default_max_tokens.value_or(1));
    limit.truncate_to = std::max(model.max_model_len - reply, 1);
  }
  return limit;
}

int output_limit(const GenerationParams& params, int prompt_tokens, const ModelInfo& model) {
  const int room = model.max_model_len - prompt_tokens;
  if (!params.max_tokens) {
    return std::min(room,
                    params.default_max_tokens.value_or(model.default_max_tokens.value_or(room)));
  }
  if (*params.max_tokens > room) {
    const std::string prompt =
        prompt_tokens > 1 ? fmt::format("the prompt's {}", prompt_tokens) : "a prompt";
    throw bad_value(params.names.max_tokens,
                    "this model's maximum context length is {} tokens, too few for {} and {} more; "
                    "ask for fewer, shorten the prompt, or raise --max-model-len",
                    model.max_model_len, prompt, *params.max_tokens);
  }
  return *params.max_tokens;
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
        {"prompt", &prompt_field}};
    for (const auto& [engine_name, name] : renamings) {
      if (field != engine_name) continue;
      const std::string_view problem = std::string_view(error.what()).substr(field.size() + 2);
      throw RequestError(error.kind(), *name, "{}", problem);
    }
    throw;
  }
}

}  // namespace foveal
