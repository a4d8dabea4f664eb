#pragma once

#include <memory>
#include <string>
#include <vector>

#include "chat/messages.h"
#include "chat/options.h"
#include "engine/engine.h"

namespace foveal {

/// A conversation as text, with the place of each image and video.
struct RenderedConversation {
  std::string text;
  std::vector<const Part*> media;  // In the order of the text.
  std::vector<MediaSite> sites;    // One for each; the items are still null.
};

/// Turns conversations into text with the model's chat template. Threads may share it.
class Renderer {
 public:
  /// Throws LoadError for bad default keyword arguments.
  Renderer(const ModelInfo& model, const ChatOptions& options);

  /// Throws RequestError.
  RenderedConversation render(const Conversation& conversation) const;

 private:
  std::vector<const Part*> find_media(const Conversation& conversation, Part::Kind kind) const;
  Json content_of(const Message& message) const;

  const ModelInfo* model_;
  std::shared_ptr<const Json> default_kwargs_;
  int max_images_;
  int max_videos_;
  bool content_as_parts_ = false;
  std::vector<std::string> plain_roles_;  // Their text is a string even so.
};

}  // namespace foveal
