#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"

namespace foveal {
namespace jinja {
class ShownText;
}

/// A conversation as the model reads it, before media is expanded.
struct RenderedChat {
  /// Where the template wrote one of the media markers. Text that merely looks the same, because a
  /// user typed it, is never listed.
  struct Site {
    size_t offset = 0;  // In bytes; the marker's own text starts here.
    int marker = 0;     // An index into the markers.
  };

  std::string text;
  std::vector<Site> sites;
};

/// A checkpoint's Jinja chat template, rendered as transformers renders it. It is immutable, so any
/// number of threads may share it.
class ChatTemplate {
 public:
  /// The template in `folder` (chat_template.jinja, chat_template.json, or tokenizer_config.json),
  /// or `source` if given; null if there is neither. The folder also supplies `bos_token` and its
  /// kin. `markers` are the tokens that stand for media, such as "<|image_pad|>".
  /// Throws LoadError with the line and the construct for what cannot be parsed or is unsupported.
  static std::unique_ptr<ChatTemplate> load(const std::filesystem::path& folder,
                                            const std::optional<std::string>& source,
                                            std::vector<std::string> markers);

  virtual ~ChatTemplate() = default;

  /// Whether the template loops over a message's content, so takes a list of parts. Otherwise it
  /// needs content as one string.
  virtual bool takes_content_parts() const = 0;

  /// `text` with its markers made to bind media when it is put in a message. This is how media
  /// enters a template that takes strings; never pass it a user's text.
  virtual std::string binding(std::string text) const = 0;

  /// `variables` holds `messages`, `add_generation_prompt`, `tools` and any keyword arguments.
  /// `continue_final_message` cuts the text after the last message's content. Whatever fails,
  /// `raise_exception` included, is a RequestError.
  virtual RenderedChat render(const Json& variables, bool continue_final_message) const = 0;

  /// The same, and sets `shown` to what the text holds of `variables`. Those are left as they were,
  /// but their strings may move.
  virtual RenderedChat render(Json& variables, bool continue_final_message,
                              jinja::ShownText& shown) const = 0;
};

}  // namespace foveal
