#pragma once

#include <memory>
#include <optional>
#include <span>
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
  /// `source` is a template to use instead of the model's. Throws LoadError if it is bad, or the
  /// default keyword arguments are.
  Renderer(const ModelInfo& model, const ChatOptions& options,
           const std::optional<std::string>& source = std::nullopt);

  /// Null if there is none.
  const ChatTemplate* chat_template() const { return template_; }

  /// Throws RequestError unless the model takes these, and so many.
  void check_media(std::span<const Part> media) const;

  /// Throws RequestError.
  RenderedConversation render(const Conversation& conversation) const;

 private:
  void check_part(const Part& part, size_t earlier_of_its_kind) const;
  std::vector<const Part*> find_media(std::span<const Message* const> messages,
                                      Part::Kind kind) const;
  bool must_merge_instructions(std::span<const Message> messages) const;
  Json content_of(const Message& message) const;

  const ModelInfo* model_;
  std::unique_ptr<const ChatTemplate> own_template_;
  const ChatTemplate* template_;
  std::shared_ptr<const Json> default_kwargs_;
  int max_images_;
  int max_videos_;
  bool content_as_parts_ = false;
  bool knows_developer_ = false;
  std::vector<std::string> first_only_roles_;  // The template loses a later message of theirs.
  std::vector<std::string> plain_roles_;       // Their text is a string even so.
};

}  // namespace foveal
