#pragma once

#include <memory>
#include <vector>

#include "chat/chat_service.h"

namespace foveal {

/// Runs each of `requests`, which have one choice each, and tells `listener` of them as of one
/// request with several prompts, once all have ended. The first failure cancels the others.
void generate_batch(ChatService& chat, std::vector<InferenceRequest> requests,
                    const std::shared_ptr<Cancellation>& cancellation,
                    std::shared_ptr<ReplyListener> listener);

}  // namespace foveal
