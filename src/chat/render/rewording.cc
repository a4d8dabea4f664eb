#include "chat/render/rewording.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "chat/render/lost_text.h"
#include "chat/render/message_edits.h"

namespace foveal {
namespace {

/// Makes one part of each run of text parts. False if there is no run.
bool join_text_parts(Json& content) {
  if (!content.is_array()) return false;
  const size_t parts = content.size();
  Json joined = Json::array();
  for (Json& part : content) {
    if (part.contains("text") && !joined.empty() && joined.back().contains("text")) {
      append_to(joined.back()["text"].get_ref<std::string&>(), "\n", text_member(part, "text"));
    } else {
      joined.push_back(std::move(part));
    }
  }
  content = std::move(joined);
  return content.size() < parts;
}

/// The items of `list` that are not shown, as a line of JSON each.
std::string lines_not_shown(const jinja::ShownText& shown, const Json& list,
                            bool (*shows)(const jinja::ShownText&, const Json&)) {
  std::string lines;
  if (!list.is_array()) return lines;
  for (const Json& item : list) {
    if (!shows(shown, item)) append_to(lines, "\n", item.dump());
  }
  return lines;
}

}  // namespace

RequestError LostText::refusal() const {
  return bad_value(field,
                   "the chat template leaves out {}, so the model would not see it; put that text "
                   "in a user message, or use another --chat-template",
                   what);
}

/// What one rendering left out. All losses are found before any is reworded, since a ShownText
/// knows text by its address, which rewording changes.
struct Rewording::Losses {
  struct OfMessage {
    bool content = false;
    bool calls = false;
    bool name = false;
  };

  std::vector<OfMessage> messages;
  std::string tools;
  std::string documents;
  bool assistant_has_one_name = false;
};

Rewording::Rewording(Json& variables, std::vector<MessageOrigin> origins,
                     const TemplateTraits& traits, std::optional<CallFormat> call_format)
    : variables_(&variables),
      messages_(&variables.at("messages")),
      origins_(std::move(origins)),
      traits_(&traits),
      call_format_(call_format) {}

Rewording::Losses Rewording::find_losses(const jinja::ShownText& shown) const {
  Losses losses;
  std::set<std::string_view> called;
  std::set<std::string_view> assistants;
  for (const Json& message : *messages_) {
    if (message.contains("tool_calls")) {
      for (const Json& call : message["tool_calls"]) {
        called.insert(text_member(call.at("function"), "name"));
      }
    }
    const std::string_view name = text_member(message, "name");
    if (!name.empty() && message["role"] == "assistant") assistants.insert(name);
    const bool repeats_call = is_tool_result(message) && called.contains(name);
    losses.messages.push_back({.content = !shows_content(shown, message),
                               .calls = !shows_calls(shown, message),
                               .name = !is_reworded_ && !repeats_call && !shown.holds(name)});
  }
  losses.assistant_has_one_name = assistants.size() == 1;
  if (!is_reworded_) {
    losses.tools = lines_not_shown(shown, variables_->at("tools"), shows_tool);
    losses.documents = lines_not_shown(shown, variables_->at("documents"), shows_document);
  }
  return losses;
}

std::vector<LostText> Rewording::reword(const jinja::ShownText& shown) {
  const Losses losses = find_losses(shown);
  is_reworded_ = true;

  std::vector<LostText> lost;
  std::string assistant_name;
  std::string assistant_field;
  Json messages = std::exchange(*messages_, Json::array());
  const std::vector<MessageOrigin> origins = std::exchange(origins_, {});
  for (size_t i = 0; i < origins.size(); ++i) {
    Json& message = messages[i];
    const std::string& field = origins[i].field;
    const Losses::OfMessage& loses = losses.messages[i];
    if (loses.name) {
      lost.push_back({field, "this message's name", true});
      // A model would start its own reply with its name, if each past one did.
      if (message["role"] == "assistant" && losses.assistant_has_one_name) {
        assistant_name = text_member(message, "name");
        assistant_field = field;
      } else {
        write_name_as_text(message);
      }
    }
    if (loses.calls) {
      lost.push_back({field, "this message's tool calls", true});
      write_calls_as_text(message, call_format_.value_or(CallFormat::kHermes));
    } else if (loses.content) {
      std::string what =
          fmt::format("text of this {} message", quote(text_member(message, "role")));
      lost.push_back({field, std::move(what), reword_content(message, origins[i])});
    }
    add_message(std::move(message), origins[i]);
  }

  if (!assistant_name.empty()) add_instructions("Your name: " + assistant_name, assistant_field);
  if (!losses.tools.empty()) {
    lost.push_back({"tools", "the tools or their descriptions", true});
    std::string text = "Tools:\n" + losses.tools;
    if (call_format_) {
      text += "\nTo call one, write:\n" + written_call(*call_format_, "NAME", {{"KEY", "VALUE"}});
    }
    add_instructions(text, "tools");
  }
  if (!losses.documents.empty()) {
    lost.push_back({"documents", "the documents", true});
    add_instructions("Documents:\n" + losses.documents, "documents");
  }
  return lost;
}

/// Takes the next step that may make the template show a message's text. False if none is left.
bool Rewording::reword_content(Json& message, const MessageOrigin& origin) {
  if (message["role"] == "assistant" && !message.contains("reasoning_content") &&
      message["content"].dump().find("</think>") != std::string::npos) {
    message["reasoning_content"] = "";  // Given this, templates do not cut the text at that tag.
    return true;
  }
  if (message.contains("tool_calls")) {  // Some templates show either text or calls.
    add_message({{"role", message["role"]}, {"content", std::exchange(message["content"], "")}},
                origin);
    return true;
  }
  if (is_tool_result(message)) {
    make_users_message_of_result(message);
    return true;
  }
  if (join_text_parts(message["content"])) return true;  // Some read only the first.
  if (!is_instruction(message)) return false;
  message["role"] = "user";
  return true;
}

void Rewording::add_message(Json message, const MessageOrigin& origin) {
  fit_form(messages_->emplace_back(std::move(message)));
  origins_.push_back(origin);
}

/// Appends `text` to the opening system message, which is made if there is none.
void Rewording::add_instructions(const std::string& text, const std::string& field) {
  if (!is_instruction(messages_->front())) {
    Json message = {{"role", "system"}, {"content", ""}};
    fit_form(message);
    messages_->insert(messages_->begin(), std::move(message));
    origins_.insert(origins_.begin(), MessageOrigin{.field = field});
  }
  append_to(edge_text(messages_->front(), false), "\n\n", text);
}

void Rewording::fit_form(Json& message) const {
  Json& content = message["content"];
  if (!content.is_string() ||
      traits_->form_of(text_member(message, "role")) != ContentForm::kParts) {
    return;
  }
  std::string text = std::move(content.get_ref<std::string&>());
  content = Json::array();
  if (!text.empty()) content.push_back(text_part(std::move(text)));
}

bool Rewording::move_media_results() {
  bool moved = false;
  for (size_t i = 0; i < origins_.size(); ++i) {
    Json& message = (*messages_)[i];
    if (!origins_[i].first_media || !is_tool_result(message)) continue;
    make_users_message_of_result(message);
    moved = true;
  }
  return moved;
}

const Part* Rewording::media_of_other_roles() const {
  for (size_t i = 0; i < origins_.size(); ++i) {
    if (origins_[i].first_media && (*messages_)[i]["role"] != "user")
      return origins_[i].first_media;
  }
  return nullptr;
}

}  // namespace foveal
