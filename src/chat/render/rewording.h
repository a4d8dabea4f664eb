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

  /// Gives the media of each system or developer message a user's message after it. False if there
  /// are none.
  bool move_media_of_instructions();

  /// For a template that refuses the order or the roles of the messages: makes the smallest change
  /// that may suit it. False if none is left. The text stays whole and in order.
  bool reshape();

  /// The first image or video that is not in a user's message; null if there is none.
  const Part* media_of_other_roles() const;

 private:
  struct Losses;

  Losses find_losses(const jinja::ShownText& shown) const;
  void add_message(Json message, const MessageOrigin& origin);
  bool reword_content(Json& message, const MessageOrigin& origin);
  void add_instructions(const std::string& text, const std::string& field);
  void fit_form(Json& message) const;

  // The steps of `reshape`, in reshaping.cc. Each returns whether it changed anything.
  bool rename_function_results();
  bool open_with_user();
  bool make_one_call_at_a_time();
  bool write_calls_and_results_as_text();
  bool merge_neighbours();
  bool make_users_messages_of_instructions();

  Json* variables_;
  Json* messages_;
  std::vector<MessageOrigin> origins_;
  const TemplateTraits* traits_;
  std::optional<CallFormat> call_format_;
  bool is_reworded_ = false;  // Names, tools and documents are written out only once.
  bool is_opened_ = false;    // `open_with_user` has added its message.
};

}  // namespace foveal
