#include "chat/output/delta_pacer.h"

#include <utility>

namespace foveal {

void DeltaPacer::push(ChoiceDelta delta, ReplyListener& listener) {
  if (interval_ > 1) {
    gathered_.append(std::move(delta));
    if (has_sent_token_ && !gathered_.ending && std::ssize(gathered_.tokens) < interval_) return;
    delta = std::exchange(gathered_, {});
    has_sent_token_ |= !delta.tokens.empty();
  }
  // Clients read a delta's text before its calls, so send the tail of an earlier call on its own.
  if (!delta.text.empty() && !delta.tool_calls.empty() && delta.tool_calls.front().id.empty()) {
    listener.on_delta({.index = delta.index,
                       .prompt = delta.prompt,
                       .tool_calls = {std::move(delta.tool_calls.front())}});
    delta.tool_calls.erase(delta.tool_calls.begin());
  }
  listener.on_delta(std::move(delta));
}

}  // namespace foveal
