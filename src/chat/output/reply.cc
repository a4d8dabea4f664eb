#include "chat/output/reply.h"

#include <iterator>
#include <utility>

namespace foveal {

std::string_view name_of(Ending::Reason reason) {
  constexpr std::string_view kNames[] = {"stop", "length", "abort", "repetition", "tool_calls"};
  return kNames[static_cast<int>(reason)];
}

void ChoiceDelta::append(ChoiceDelta next) {
  index = next.index;
  prompt = next.prompt;
  reasoning += next.reasoning;
  text += next.text;
  for (ToolCall& piece : next.tool_calls) {
    if (!tool_calls.empty() && tool_calls.back().index == piece.index) {
      tool_calls.back().arguments += piece.arguments;
    } else {
      tool_calls.push_back(std::move(piece));
    }
  }
  reasoning_tokens += next.reasoning_tokens;
  cached_tokens = next.cached_tokens;
  tokens.insert(tokens.end(), next.tokens.begin(), next.tokens.end());
  logprobs.insert(logprobs.end(), std::move_iterator(next.logprobs.begin()),
                  std::move_iterator(next.logprobs.end()));
  if (!next.prompt_logprobs.empty()) prompt_logprobs = std::move(next.prompt_logprobs);
  if (!next.pooled.empty()) pooled = std::move(next.pooled);
  ending = std::move(next.ending);
}

void Reply::add(ChoiceDelta delta) {
  const size_t index = delta.index;
  if (index >= choices.size()) choices.resize(index + 1);
  choices[index].append(std::move(delta));
}

}  // namespace foveal
