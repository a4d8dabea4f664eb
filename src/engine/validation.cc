#include "engine/validation.h"

#include <algorithm>
#include <span>
#include <unordered_set>

#include "base/error.h"

namespace foveal {
namespace {

/// The comparison is written so that NaN fails it.
void require_within(const char* field, float value, float least, float most) {
  if (!(value >= least && value <= most)) {
    throw bad_value(field, "must be from {} to {}, not {}", least, most, value);
  }
}

void require_known(const char* field, std::span<const TokenId> tokens, const ModelInfo& info) {
  for (const TokenId token : tokens) {
    if (token < 0 || token >= info.vocabulary) {
      throw bad_value(field, "token id {} is out of vocabulary: the model has {} ids, from 0",
                      token, info.vocabulary);
    }
  }
}

void require_logprob_count(const char* field, std::optional<int> count, const ModelInfo& info) {
  if (count && (*count < 0 || *count > info.max_logprobs)) {
    throw bad_value(field,
                    "must be from 0 to {}, not {}; the server's --max-logprobs sets the limit",
                    info.max_logprobs, *count);
  }
}

void validate_biases(const SamplingParams& params, const ModelInfo& info) {
  std::unordered_set<TokenId> seen;
  for (const auto& [token, bias] : params.logit_bias) {
    require_known("logit_bias", {&token, 1}, info);
    require_within("logit_bias", bias, -100, 100);
    if (!seen.insert(token).second) throw bad_value("logit_bias", "names token {} twice", token);
  }
}

/// Before `min_tokens`, the tokens that would stop are banned; some other must be left.
void require_a_choice(const SamplingParams& params, const ModelInfo& info) {
  if (params.min_tokens == 0) return;
  std::unordered_set<TokenId> banned(params.stop_token_ids.begin(), params.stop_token_ids.end());
  if (!params.ignore_eos) banned.insert(info.end_tokens.begin(), info.end_tokens.end());
  const auto is_banned = [&](TokenId token) { return banned.contains(token); };
  if (params.allowed_token_ids.empty() ? std::ssize(banned) == info.vocabulary
                                       : std::ranges::all_of(params.allowed_token_ids, is_banned)) {
    throw bad_value("min_tokens",
                    "cannot be met, since every allowed token ends the reply; allow "
                    "another token or leave it out");
  }
}

void validate_reasoning(const ReasoningPhase& phase, const ModelInfo& info) {
  for (const auto* tokens :
       {&phase.opener, &phase.closer, &phase.answer_openers, &phase.forced_close}) {
    require_known("reasoning", *tokens, info);
  }
  if (phase.closer.empty()) throw bad_value("reasoning", "has no tokens that would end it");
  if (!phase.budget) return;
  if (*phase.budget < 0) {
    throw bad_value("thinking_token_budget", "must not be negative, as {} is", *phase.budget);
  }
  if (phase.forced_close.size() < phase.closer.size() ||
      !std::equal(phase.closer.rbegin(), phase.closer.rend(), phase.forced_close.rbegin())) {
    throw bad_value("thinking_token_budget",
                    "cannot be kept, since the text that it would force does not end with the "
                    "tokens that close the reasoning");
  }
}

void validate_task(const SamplingParams& params, const ModelInfo& info) {
  if (params.pools != info.pooling.has_value()) throw wrong_task(info);
  FOVEAL_CHECK(!params.pools || (params.max_tokens == 0 && !params.prompt_logprobs));
}

void validate_lengths(const Prompt& prompt, const SamplingParams& params, const ModelInfo& info) {
  if (prompt.tokens.empty()) throw bad_value("prompt", "must hold at least one token");
  const int room = info.max_model_len - prompt.size();
  if (room < std::min(params.max_tokens, 1)) {
    throw bad_value("prompt",
                    "This model's maximum context length is {} tokens, but the prompt has "
                    "{}, which leaves no room for a reply; shorten it or raise --max-model-len",
                    info.max_model_len, prompt.size());
  }
  if (params.max_tokens > room) {
    throw bad_value("max_tokens",
                    "This model's maximum context length is {} tokens and the prompt "
                    "has {}, which leaves {} for the reply, not {}; lower it or shorten the prompt",
                    info.max_model_len, prompt.size(), room, params.max_tokens);
  }
}

/// Every encoder row of every item must land on exactly one token.
bool media_matches_spans(const Prompt& prompt, const MediaProcessor& processor) {
  std::vector<int> placed(prompt.media.size());
  int end = 0;
  for (const MediaSpan& span : prompt.spans) {
    if (span.start < end || span.length < 1 || span.end() > prompt.size() || span.item < 0 ||
        span.item >= std::ssize(placed) || span.first_row != placed[span.item]) {
      return false;
    }
    placed[span.item] += span.length;
    end = span.end();
  }
  return std::ranges::equal(prompt.media, placed, [&](const auto& item, int rows) {
    return item && rows > 0 && rows == item->plan.rows() && rows <= processor.max_rows() &&
           (item->pixels.size() == item->plan.pixel_bytes() || item->awaits_decoding());
  });
}

void validate_media(const Prompt& prompt, const ModelInfo& info) {
  if (!prompt.positions.empty() && prompt.positions.size() != prompt.tokens.size()) {
    throw bad_value("prompt", "has {} tokens but {} positions", prompt.tokens.size(),
                    prompt.positions.size());
  }
  if (prompt.media.empty() && prompt.spans.empty()) return;
  if (!info.media) throw bad_value("prompt", "holds media, but this model takes only text");
  if (!media_matches_spans(prompt, *info.media)) {
    throw bad_value("prompt", "its placeholders do not match its media");
  }
}

}  // namespace

RequestError wrong_task(const ModelInfo& info) {
  if (!info.pooling) {
    return bad_value("model",
                     "this model generates text, and gives no embeddings or scores; serve an "
                     "embedding model or a reranker, or pass --runner pooling if this is one");
  }
  if (info.pooling->is_reranker()) {
    return bad_value("model",
                     "this model is a reranker, and gives only scores; use /v1/rerank, /v1/score "
                     "or LLM.score, or start it with another --runner or --convert");
  }
  return bad_value("model",
                   "this is an embedding model; use /v1/embeddings or LLM.embed, or start it with "
                   "another --runner or --convert");
}

void validate_sampling(const SamplingParams& params, const ModelInfo& info) {
  if (params.max_tokens < 0) {
    throw bad_value("max_tokens", "must not be negative, as {} is", params.max_tokens);
  }
  if (params.min_tokens < 0 || params.min_tokens > params.max_tokens) {
    throw bad_value("min_tokens", "must be from 0 to max_tokens ({}), not {}", params.max_tokens,
                    params.min_tokens);
  }
  require_within("temperature", params.temperature, 0, 2);
  require_within("min_p", params.min_p, 0, 1);
  require_within("frequency_penalty", params.frequency_penalty, -2, 2);
  require_within("presence_penalty", params.presence_penalty, -2, 2);
  if (!(params.top_p > 0 && params.top_p <= 1)) {
    throw bad_value("top_p", "must be above 0 and at most 1, not {}", params.top_p);
  }
  if (params.top_k < 0) {
    throw bad_value("top_k", "must be a count, or 0 or -1 for no limit, not {}", params.top_k);
  }
  // Far past any use, and near enough to 1 that a penalized logit stays finite.
  require_within("repetition_penalty", params.repetition_penalty, 1e-6f, 1e6f);
  require_logprob_count("logprobs", params.logprobs, info);
  require_logprob_count("prompt_logprobs", params.prompt_logprobs, info);
  require_known("stop_token_ids", params.stop_token_ids, info);
  require_known("allowed_token_ids", params.allowed_token_ids, info);
  require_known("logprob_token_ids", params.logprob_token_ids, info);
  for (size_t i = 0; params.bad_words && i < params.bad_words->size(); ++i) {
    const std::vector<TokenId>& word = (*params.bad_words)[i];
    if (word.empty()) throw bad_value("bad_words", "holds a word that has no tokens");
    require_known("bad_words", word, info);
  }
  FOVEAL_CHECK(params.no_repeat_ngram_size >= 0);
  if (params.priority != 0 && !info.takes_priority) {
    throw bad_value("priority",
                    "is {}, but requests run in the order of arrival; leave it out or start with "
                    "--scheduling-policy priority",
                    params.priority);
  }
  if (params.reasoning) validate_reasoning(*params.reasoning, info);
  validate_biases(params, info);
  require_a_choice(params, info);
}

void validate_request(const Prompt& prompt, const SamplingParams& params, const ModelInfo& info) {
  validate_task(params, info);
  validate_lengths(prompt, params, info);
  validate_sampling(params, info);
  require_known("prompt", prompt.tokens, info);
  validate_media(prompt, info);
}

}  // namespace foveal
