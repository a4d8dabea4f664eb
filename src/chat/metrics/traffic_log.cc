#include "chat/metrics/traffic_log.h"

#include <span>

#include "base/error.h"
#include "base/log.h"
#include "base/utf8.h"

namespace foveal {
namespace {

/// Quoted, and cut to `--max-log-len` characters.
std::string excerpt(std::string_view text, const TrafficLogOptions& options) {
  if (!options.max_log_len) return quote(text, text.size());
  size_t bytes = 0;
  for (int characters = 0; bytes < text.size(); ++bytes) {
    if (!utf8::is_continuation(text[bytes]) && characters++ == *options.max_log_len) break;
  }
  return quote(text, bytes);
}

/// Returns the prompt as text, with each run of media placeholders cut to one.
std::string text_of(const Prompt& prompt, const Tokenizer& tokenizer) {
  std::vector<TokenId> tokens;
  auto next = prompt.tokens.begin();
  for (const MediaSpan& span : prompt.spans) {
    tokens.insert(tokens.end(), next, prompt.tokens.begin() + span.start + 1);
    next = prompt.tokens.begin() + span.start + span.length;
  }
  tokens.insert(tokens.end(), next, prompt.tokens.end());
  return tokenizer.decode(tokens, false);
}

}  // namespace

void log_request(const GenerationParams& params, const Prompt& prompt, int max_tokens,
                 const Tokenizer& tokenizer, const TrafficLogOptions& options) {
  const SamplingParams& sampling = params.sampling;
  log::info(
      "Received request {}: n={}, max_tokens={}, temperature={}, top_p={}, top_k={}, seed={}, "
      "prompt_tokens={}, prompt: {}",
      quote(params.request_id), params.n, max_tokens, sampling.temperature, sampling.top_p,
      sampling.top_k, sampling.seed ? std::to_string(*sampling.seed) : "none", prompt.size(),
      excerpt(text_of(prompt, tokenizer), options));
}

void log_output(const std::string& request_id, const ChoiceDelta& choice,
                const TrafficLogOptions& options) {
  std::string parts = "output: " + excerpt(choice.text, options);
  if (!choice.reasoning.empty()) parts += ", reasoning: " + excerpt(choice.reasoning, options);
  for (const ToolCall& call : choice.tool_calls) {
    parts += fmt::format(", call of {}: {}", quote(call.name), excerpt(call.arguments, options));
  }
  log::info("Generated response {}: choice={}, finish_reason={}, completion_tokens={}, {}",
            quote(request_id), choice.index, name_of(choice.ending->reason), choice.tokens.size(),
            parts);
}

}  // namespace foveal
