#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "chat/output/parsers/call_parser.h"
#include "chat/render/template_traits.h"
#include "chat/request/messages.h"
#include "text/jinja/provenance.h"

namespace foveal {

/// Where one of a template's messages came from.
struct MessageOrigin {
  std::string field;
  const Part* first_media = nullptr;
};

/// Something that a client sent and a rendering left out.
struct LostText {
  std::string field;
  std::string what;       // Follows "the chat template leaves out".
  bool reworded = false;  // Another rendering may show it.

  RequestError refusal() const;
};

/// Rewrites the variables of a chat template so that it shows text that it has left out. What the
/// template has no place for becomes plain text in a message that it does show.
class Rewording {
 public:
  /// `variables` and `traits` must outlive it. There is one origin for each message. Calls are
  /// written in `call_format`, which is that of the server's tool parser, if it has one.
  Rewording(Json& variables, std::vector<MessageOrigin> origins, const TemplateTraits& traits,
            std::optional<CallFormat> call_format);

  /// Returns what the latest rendering left out, and rewords each piece that can be.
  std::vector<LostText> reword(const jinja::ShownText& shown);

  /// Makes a user's message of each tool result that has media. False if there is none.
  bool move_media_results();

  /// The first image or video that is not in a user's message; null if there is none.
  const Part* media_of_other_roles() const;

 private:
  struct Losses;

  Losses find_losses(const jinja::ShownText& shown) const;
  void add_message(Json message, const MessageOrigin& origin);
  bool reword_content(Json& message, const MessageOrigin& origin);
  void add_instructions(const std::string& text, const std::string& field);
  void fit_form(Json& message) const;

  Json* variables_;
  Json* messages_;
  std::vector<MessageOrigin> origins_;
  const TemplateTraits* traits_;
  std::optional<CallFormat> call_format_;
  bool is_reworded_ = false;  // Names, tools and documents are written out only once.
};

}  // namespace foveal
