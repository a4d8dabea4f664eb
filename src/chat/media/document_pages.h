#pragma once

#include <functional>
#include <string>

#include "chat/media/request_media.h"

// A document in a request becomes one image for each of its pages. These functions block, and throw
// RequestError.

namespace foveal {

/// The limits on working with `slot`'s document. They refer to `media`.
DocumentLimits document_limits(const RequestMedia& media, const RequestMedia::Slot& slot,
                               const ChatOptions& options);

/// Gives `slot`, whose document is open, an `expansion` of the pages that its settings select. Each
/// has its plan and its key in `unfilled`. It stops at the page that is sure to be refused.
void plan_pages(RequestMedia& media, RequestMedia::Slot& slot, const MediaProcessor& processor,
                const ChatOptions& options);

/// Draws the page of a slot that `plan_pages` made, and gives `item` its text layer.
Image draw_page(const RequestMedia& media, const RequestMedia::Slot& slot,
                const ChatOptions& options, MediaItem& item);

/// What the context leaves to a request's prompt.
struct PromptRoom {
  int tokens = 0;
  std::string reason;  // Ends the sentence "only N pages fit: ...".
  /// The length of the prompt with only its first so many pages.
  std::function<int(int pages)> tokens_with;
};

/// Throws unless all of a planned request's pages are within the context and the limits on one
/// request. The error says how many pages would be.
void require_pages_fit(const RequestMedia& media, const PromptRoom& room,
                       const ChatOptions& options);

}  // namespace foveal
