#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "chat/options.h"
#include "chat/output/parsers/call_parser.h"
#include "chat/render/template_traits.h"
#include "chat/request/messages.h"
#include "engine/engine.h"

namespace foveal {

class Rewording;

/// A conversation as text, with the place of each image and video.
struct RenderedConversation {
  std::string text;
  std::vector<const Part*> media;  // In the order of the text.
  std::vector<MediaSite> sites;    // One for each of `media`; their items are still null.
};

/// The kind of placeholder that a part takes. For a model that takes no video, a video has an
/// image's until its frames are counted.
Part::Kind shown_kind(const Part& part, const ModelInfo& model);

/// Turns conversations into text with the model's chat template. Threads may share it.
class Renderer {
 public:
  /// `source` is a template to use instead of the model's. Throws LoadError if it is bad, or the
  /// default keyword arguments are.
  Renderer(const ModelInfo& model, const ChatOptions& options,
           const std::optional<std::string>& source = std::nullopt);

  /// Throws RequestError unless the model takes these kinds of media, and this many of each.
  void check_media(std::span<const Part> media) const;

  /// The text holds all that the conversation says, but for ids and past reasoning. Where the
  /// template leaves something out or refuses the order of the messages, they are reworded; failing
  /// that, a RequestError names the cause.
  RenderedConversation render(const Conversation& conversation) const;

 private:
  void check_part(const Part& part, size_t earlier_of_its_kind) const;
  std::vector<const Part*> find_media(std::span<const Message* const> messages,
                                      Part::Kind kind) const;
  bool must_merge_instructions(std::span<const Message> messages) const;
  std::string_view role_after_reply(const Message& message) const;
  Json content_of(const Message& message) const;
  RenderedChat render_whole(const Conversation& conversation, Json& variables, Rewording& rewording,
                            size_t images, size_t videos) const;

  const ModelInfo* model_;
  std::unique_ptr<const ChatTemplate> own_template_;
  const ChatTemplate* template_;
  std::shared_ptr<const Json> default_kwargs_;
  int max_images_;
  int max_videos_;
  std::unique_ptr<const TemplateTraits> traits_;  // Null without a template.
  std::optional<CallFormat> call_format_;
};

}  // namespace foveal
