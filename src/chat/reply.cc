#include "chat/reply.h"

#include <iterator>
#include <utility>

namespace foveal {

void ChoiceDelta::append(ChoiceDelta next) {
  index = next.index;
  prompt = next.prompt;
  text += next.text;
  tokens.insert(tokens.end(), next.tokens.begin(), next.tokens.end());
  logprobs.insert(logprobs.end(), std::move_iterator(next.logprobs.begin()),
                  std::move_iterator(next.logprobs.end()));
  if (!next.prompt_logprobs.empty()) prompt_logprobs = std::move(next.prompt_logprobs);
  ending = std::move(next.ending);
}

void Reply::add(ChoiceDelta delta) {
  const size_t index = delta.index;
  if (index >= choices.size()) choices.resize(index + 1);
  choices[index].append(std::move(delta));
}

}  // namespace foveal
