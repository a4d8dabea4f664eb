#include "chat/choice_decoder.h"

#include <algorithm>
#include <utility>

namespace foveal {
namespace {

Ending ending_of(FinishReason finish, const std::vector<TokenId>& tokens) {
  switch (finish) {
    case FinishReason::kEndToken:
      return {.reason = Ending::Reason::kStop};
    case FinishReason::kStopToken:
      return {.reason = Ending::Reason::kStop, .stop = tokens.at(tokens.size() - 1)};
    case FinishReason::kLength:
      return {.reason = Ending::Reason::kLength};
    default:
      return {.reason = Ending::Reason::kAbort};
  }
}

}  // namespace

ChoiceDecoder::ChoiceDecoder(const Tokenizer& tokenizer, const StopStrings& stops,
                             const GenerationParams& params, const OutputPlan& plan,
                             ReasoningStart start)
    : tokenizer_(&tokenizer),
      plan_(&plan),
      stream_(tokenizer, false),
      matcher_(stops, params.include_stop_str_in_output),
      repetition_(params.repetition_detection),
      parser_(plan.is_parsed() ? std::make_unique<ReplyParser>(plan.syntax, start) : nullptr),
      min_tokens_(params.sampling.min_tokens),
      detokenize_(params.detokenize),
      skip_special_tokens_(params.skip_special_tokens),
      include_stop_(params.include_stop_str_in_output),
      include_reasoning_(params.include_reasoning),
      names_function_(params.tool_choice.mode == ToolChoice::Mode::kNamed) {}

ChoiceDelta ChoiceDecoder::push(RequestUpdate update) {
  ChoiceDelta delta{.tokens = std::move(update.tokens),
                    .logprobs = std::move(update.logprobs),
                    .prompt_logprobs = std::move(update.prompt_logprobs)};
  // As in vLLM, an end or stop token adds text only where a stop string would.
  const bool last_is_silent = !include_stop_ && (update.finish == FinishReason::kEndToken ||
                                                 update.finish == FinishReason::kStopToken);
  size_t count = 0;
  while (count < delta.tokens.size() && !ended_) {
    const TokenId token = delta.tokens[count++];
    const bool is_final = update.finish && count == delta.tokens.size();
    ++tokens_;
    if (!(is_final && last_is_silent)) add_token(token, delta);
    if (!is_final && !ended_ && repetition_.push(token) && tokens_ >= min_tokens_) {
      end({.reason = Ending::Reason::kRepetition, .stop = "repetition_detected"}, delta);
    }
  }
  delta.tokens.resize(count);
  if (!delta.logprobs.empty()) delta.logprobs.resize(count);
  if (update.finish && !ended_) end(ending_of(*update.finish, delta.tokens), delta);
  if (ended_) delta.cached_tokens = update.cached_tokens;
  if (parser_) take_from_parser(delta);
  return delta;
}

void ChoiceDecoder::add_token(TokenId token, ChoiceDelta& delta) {
  if (!detokenize_) return;
  const bool was_reasoning = parser_ && parser_->is_reasoning();
  const bool skipped = skip_special_tokens_ && tokenizer_->is_special(token) &&
                       std::ranges::count(plan_->marker_tokens, token) == 0;
  if (!skipped) add_text(stream_.push(token), delta);
  if (parser_) pass_to_parser(delta);
  if (was_reasoning && parser_->is_reasoning()) ++delta.reasoning_tokens;
}

void ChoiceDecoder::add_text(std::string_view text, ChoiceDelta& delta) {
  if (const std::string* stop = matcher_.push(text, tokens_ > min_tokens_, delta.text)) {
    delta.ending = Ending{.reason = Ending::Reason::kStop, .stop = *stop};
    ended_ = true;
  }
}

/// The text that was withheld may still complete a stop string, which then is the ending.
void ChoiceDecoder::end(Ending ending, ChoiceDelta& delta) {
  add_text(stream_.finish(), delta);
  if (std::exchange(ended_, true)) return;
  matcher_.finish(delta.text);
  delta.ending = std::move(ending);
}

void ChoiceDecoder::pass_to_parser(ChoiceDelta& delta) {
  parser_->push(std::exchange(delta.text, {}));
}

void ChoiceDecoder::take_from_parser(ChoiceDelta& delta) {
  pass_to_parser(delta);
  if (delta.ending) {
    const bool stopped = delta.ending->reason == Ending::Reason::kStop;
    parser_->finish(!stopped || std::holds_alternative<std::string>(delta.ending->stop));
    if (stopped && parser_->has_whole_calls() && !names_function_) {
      delta.ending->reason = Ending::Reason::kToolCalls;
    }
  }
  parser_->take(delta);
  if (!include_reasoning_) delta.reasoning.clear();
}

}  // namespace foveal
