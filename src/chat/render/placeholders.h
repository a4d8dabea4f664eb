#pragma once

#include <span>
#include <vector>

#include "chat/render/renderer.h"
#include "chat/request/request.h"

namespace foveal {

/// Binds a plain prompt's media to its placeholders: the nth image to the nth image marker, and
/// likewise videos. For token ids, the text is empty and the sites count tokens. Throws
/// RequestError unless there is one marker for each.
RenderedConversation bind_placeholders(const PlainPrompt& prompt, const ModelInfo& model);

/// `build_prompt` for token ids, which are kept as they are.
Prompt expand_placeholders(const Tokenizer& tokenizer, std::span<const TokenId> tokens,
                           std::span<const MediaSite> sites);

}  // namespace foveal
