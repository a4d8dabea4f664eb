#pragma once

#include <climits>

#include "chat/media/request_media.h"
#include "chat/render/renderer.h"
#include "chat/request/request.h"

// Only its content tells whether a part stands for others, as a document does for its pages. A
// conversation with such a part is therefore rendered again once its media is planned.

namespace foveal {

/// Puts each slot's `expansion` in its place.
void flatten_slots(RequestMedia& media);

/// Gives each animation a video part, and puts a slot for each frame in the place of a video that
/// is shown as images. Call it once the slots have their items.
void restate_clips(RequestMedia& media);

/// Whether any slot has another part than the one that was sent.
bool is_expanded(const RequestMedia& media);

/// Renders `conversation` as if the slots' parts had been sent, but for pages past `most_pages`.
/// The result's sites have their items.
RenderedConversation render_expanded(const Renderer& renderer, const Conversation& conversation,
                                     const RequestMedia& media, int most_pages = INT_MAX);

/// The same for a plain prompt, whose placeholders `bound` has found. Token ids are changed in
/// `prompt` itself.
RenderedConversation bind_expanded(PlainPrompt& prompt, const RenderedConversation& bound,
                                   const RequestMedia& media, const ModelInfo& model);

/// Brings the slots into the order of `rendered`, which shows them all.
void order_slots(RequestMedia& media, const RenderedConversation& rendered);

}  // namespace foveal
