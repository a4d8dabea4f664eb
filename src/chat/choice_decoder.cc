#include "chat/choice_decoder.h"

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
                             const GenerationParams& params)
    : stream_(tokenizer, params.skip_special_tokens),
      matcher_(stops, params.include_stop_str_in_output),
      min_tokens_(params.sampling.min_tokens),
      include_stop_(params.include_stop_str_in_output) {}

ChoiceDelta ChoiceDecoder::push(RequestUpdate update) {
  ChoiceDelta delta{.tokens = std::move(update.tokens),
                    .logprobs = std::move(update.logprobs),
                    .prompt_logprobs = std::move(update.prompt_logprobs)};
  // As in vLLM, an end or stop token adds text only where a stop string would.
  const bool last_is_silent = !include_stop_ && (update.finish == FinishReason::kEndToken ||
                                                 update.finish == FinishReason::kStopToken);
  for (size_t count = 1; count <= delta.tokens.size(); ++count) {
    ++tokens_;
    if (last_is_silent && count == delta.tokens.size()) break;
    if (add_text(stream_.push(delta.tokens[count - 1]), delta)) {
      delta.tokens.resize(count);
      if (!delta.logprobs.empty()) delta.logprobs.resize(count);
      return delta;
    }
  }
  if (update.finish && !add_text(stream_.finish(), delta)) {
    matcher_.finish(delta.text);
    delta.ending = ending_of(*update.finish, delta.tokens);
    ended_ = true;
  }
  return delta;
}

bool ChoiceDecoder::add_text(std::string_view text, ChoiceDelta& delta) {
  if (const std::string* stop = matcher_.push(text, tokens_ > min_tokens_, delta.text)) {
    delta.ending = Ending{.reason = Ending::Reason::kStop, .stop = *stop};
    ended_ = true;
  }
  return ended_;
}

}  // namespace foveal
