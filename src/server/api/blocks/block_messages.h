#pragma once

#include "chat/request/request.h"

// Responses and Messages send content as lists of blocks, which their readers gather into messages.

namespace foveal {

/// An image or a video whose block, at `block`, may carry media settings.
inline Part media_block(Part::Kind kind, std::string_view url, const Field& block) {
  return {.kind = kind, .content = url, .field = block.path(), .source = block.json()};
}

/// Gives the request's gathered messages the form that a chat client would have sent: no empty
/// text, one text in a system message, and a string for content that is only one text. Throws
/// RequestError if there are no messages, or too many.
void finish_block_messages(PromptRequest& request);

}  // namespace foveal
