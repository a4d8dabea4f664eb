#include "server/api/blocks/block_messages.h"

#include <algorithm>
#include <utility>

namespace foveal {

void finish_block_messages(PromptRequest& request) {
  Conversation& conversation = *request.conversation;
  check_message_count(conversation.messages.size(), conversation.field);
  const auto is_text = [](const Part& part) { return part.kind == Part::Kind::kText; };
  for (Message& message : conversation.messages) {
    std::vector<Part>& parts = message.parts;
    std::erase_if(parts, [&](const Part& part) { return is_text(part) && part.content.empty(); });
    // Some templates put nothing between parts, which would run two instructions together.
    if (message.role == "system" && parts.size() > 1) {
      std::string text;
      for (const Part& part : parts) {
        if (is_text(part)) text.append(text.empty() ? "" : "\n\n").append(part.content);
      }
      std::erase_if(parts, is_text);
      parts.insert(parts.begin(), {.content = request.keep(std::move(text))});
    }
    message.has_list = parts.size() > 1 || !std::ranges::all_of(parts, is_text);
  }
}

}  // namespace foveal
