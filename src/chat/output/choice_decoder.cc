#include "chat/output/choice_decoder.h"

#include <algorithm>
#include <utility>

#include "chat/output/parsers/markers.h"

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

/// A stop string that contains `</think>` is matched on the whole output, since it can only be
/// meant for the end of the reasoning. All others are matched on the answer alone.
bool names_reasoning_end(std::string_view stop) {
  return stop.find(marker::kThinkEnd) != std::string_view::npos ||
         stop.find(marker::kGemmaThinking.closer) != std::string_view::npos;
}

std::unique_ptr<ReplyParser> make_reply_parser(const Tokenizer& tokenizer, const StopStrings& stops,
                                               const GenerationParams& params,
                                               const OutputPlan& plan, ReasoningStart start) {
  const SamplingParams& sampling = params.sampling;
  ReplyReading reading = {
      .start = start,
      .calls_are_held = plan.call_grammars.has_value(),
      .first_closer_ends =
          params.thinking_token_budget || (sampling.grammar && !sampling.grammar_binds_reasoning)};
  if (!plan.is_parsed()) {
    // Even unparsed output needs a parser if it may reason: stop strings apply only to its answer.
    const bool may_reason = start != ReasoningStart::kClosed && plan.reasoning_tags &&
                            plan.reasoning_tags->has_parser();
    if (!may_reason || stops.size() == 0) return nullptr;
    const std::optional<TokenId> tag = tokenizer.find(plan.syntax.thinking.closer);
    reading.reasoning = params.skip_special_tokens && tag && tokenizer.is_special(*tag)
                            ? ReplyReading::Reasoning::kInTextWithoutTags
                            : ReplyReading::Reasoning::kInText;
  }
  return std::make_unique<ReplyParser>(
      plan.is_parsed() ? plan.syntax : plan.reasoning_only, reading,
      StopMatcher(stops, params.include_stop_str_in_output,
                  [](std::string_view stop) { return !names_reasoning_end(stop); }));
}

}  // namespace

ChoiceDecoder::ChoiceDecoder(const Tokenizer& tokenizer, const StopStrings& stops,
                             const GenerationParams& params, const OutputPlan& plan,
                             ReasoningStart start)
    : tokenizer_(&tokenizer),
      plan_(&plan),
      stream_(tokenizer, false),
      parser_(make_reply_parser(tokenizer, stops, params, plan, start)),
      matcher_(stops, params.include_stop_str_in_output, parser_ ? names_reasoning_end : nullptr),
      repetition_(params.repetition_detection),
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
  delta.cached_tokens = update.cached_tokens;
  if (parser_) take_from_parser(delta);
  return delta;
}

void ChoiceDecoder::add_token(TokenId token, ChoiceDelta& delta) {
  if (!detokenize_) return;
  if (!is_skipped(token)) add_text(stream_.push(token), delta);
  if (parser_) parser_->end_token();
}

/// Applies `skip_special_tokens`, but keeps a parser's tags and tokens in a tool call's arguments.
bool ChoiceDecoder::is_skipped(TokenId token) const {
  if (!skip_special_tokens_ || !tokenizer_->is_special(token)) return false;
  if (!parser_) return true;
  if (plan_->is_parsed()) {
    return !parser_->is_in_call() && std::ranges::count(plan_->marker_tokens, token) == 0;
  }
  const std::string_view spelling = tokenizer_->spelling(token);
  const marker::ThinkingTags& tags = plan_->syntax.thinking;
  return parser_->is_in_answer() || (spelling != tags.opener && spelling != tags.closer);
}

void ChoiceDecoder::add_text(std::string_view text, ChoiceDelta& delta) {
  const bool may_stop = tokens_ > min_tokens_;
  const std::string* stop = matcher_.push(text, may_stop, delta.text);
  if (parser_) {
    parser_->push(std::exchange(delta.text, {}), may_stop);
    if (parser_->stop()) stop = parser_->stop();
  }
  if (!stop && !(parser_ && parser_->has_last_call())) return;
  delta.ending = Ending{.reason = Ending::Reason::kStop};
  if (stop) delta.ending->stop = *stop;
  ended_ = true;
}

/// Flushes the detokenizer first. If that completes a stop string, the stop replaces `ending`.
void ChoiceDecoder::end(Ending ending, ChoiceDelta& delta) {
  add_text(stream_.finish(), delta);
  if (std::exchange(ended_, true)) return;
  matcher_.finish(delta.text);
  if (parser_) parser_->push(std::exchange(delta.text, {}), tokens_ > min_tokens_);
  delta.ending = std::move(ending);
}

void ChoiceDecoder::take_from_parser(ChoiceDelta& delta) {
  if (delta.ending) {
    Ending& ending = *delta.ending;
    parser_->finish(ending.reason != Ending::Reason::kStop ||
                    std::holds_alternative<std::string>(ending.stop));
    if (const std::string* stop = parser_->stop()) {
      ending = {.reason = Ending::Reason::kStop, .stop = *stop};
    }
    if (ending.reason == Ending::Reason::kStop && parser_->has_whole_calls() && !names_function_) {
      ending.reason = Ending::Reason::kToolCalls;
    }
  }
  parser_->take(delta);
  if (!include_reasoning_) delta.reasoning.clear();
}

}  // namespace foveal
