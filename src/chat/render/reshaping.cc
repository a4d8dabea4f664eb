// Rewording's answer to a template that raises an error over a conversation which the protocols
// allow. Qwen3.5's needs a user's question, Llama's takes one call at a time, and Gemma's wants
// user and assistant to take turns. The cause is not read from the error: ever larger changes are
// tried.

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "chat/render/message_edits.h"
#include "chat/render/rewording.h"
#include "text/jinja/unicode.h"

namespace foveal {
namespace {

/// Whether a user speaks, rather than passes on a tool's result.
bool is_question(const Json& message) {
  if (message["role"] != "user") return false;
  const Json& content = message["content"];
  if (content.empty()) return true;
  const std::string_view text =
      content.is_string() ? text_member(message, "content") : text_member(content.front(), "text");
  return !jinja::strip_left(text).starts_with("<tool_response>");
}

void append_message(Json& message, Json next) {
  for (Json* named : {&message, &next}) {
    if (!text_member(*named, "name").empty()) write_name_as_text(*named);
  }
  Json& more = next["content"];
  if (more.is_string()) more = Json::array({text_part(more.get<std::string>())});
  std::string_view separator = "\n\n";
  for (Json& part : more) {
    if (part.contains("text") && (!separator.empty() || message["content"].is_string())) {
      const std::string_view text = text_member(part, "text");
      if (!text.empty()) append_to(edge_text(message, false), separator, text);
    } else {
      Json& content = message["content"];
      if (content.is_string()) content = Json::array({text_part(content.get<std::string>())});
      content.push_back(std::move(part));
    }
    separator = "";
  }
  if (next.contains("tool_calls")) message["tool_calls"] = std::move(next["tool_calls"]);
}

}  // namespace

bool Rewording::reshape() {
  return rename_function_results() || move_media_of_instructions() || open_with_user() ||
         make_one_call_at_a_time() || merge_neighbours() || write_calls_and_results_as_text() ||
         make_users_messages_of_instructions();
}

bool Rewording::rename_function_results() {
  bool changed = false;
  for (Json& message : *messages_) {
    if (message["role"] != "function") continue;
    message["role"] = "tool";
    changed = true;
  }
  return changed;
}

bool Rewording::move_media_of_instructions() {
  bool moved = false;
  Json messages = std::exchange(*messages_, Json::array());
  const std::vector<MessageOrigin> origins = std::exchange(origins_, {});
  for (size_t i = 0; i < origins.size(); ++i) {
    Json& message = messages[i];
    if (!origins[i].first_media || !is_instruction(message) || message["content"].is_string()) {
      add_message(std::move(message), origins[i]);
      continue;
    }
    Json media = Json::array();
    std::string text;
    for (Json& part : message["content"]) {
      if (part.contains("text")) {
        append_to(text, "\n", text_member(part, "text"));
      } else {
        media.push_back(std::move(part));
      }
    }
    message["content"] = std::move(text);
    add_message(std::move(message), {.field = origins[i].field});
    add_message({{"role", "user"}, {"content", std::move(media)}}, origins[i]);
    moved = true;
  }
  return moved;
}

/// Puts an empty question after the opening instructions, unless there is one.
bool Rewording::open_with_user() {
  const auto first = std::find_if_not(messages_->begin(), messages_->end(), is_instruction);
  if (first == messages_->end() ? variables_->at("continue_final_message") == true
                                : is_question(*first)) {
    return false;
  }
  // Merging may have joined the empty question to a result, so it is added only once.
  if (std::exchange(is_opened_, true)) return false;
  Json question = {{"role", "user"}, {"content", ""}};
  fit_form(question);
  origins_.insert(origins_.begin() + (first - messages_->begin()), {.field = origins_[0].field});
  messages_->insert(first, std::move(question));
  return true;
}

/// Gives each call a message of its own. Its result follows it, if that is the next of the results.
bool Rewording::make_one_call_at_a_time() {
  bool changed = false;
  Json messages = std::exchange(*messages_, Json::array());
  const std::vector<MessageOrigin> origins = std::exchange(origins_, {});
  for (size_t next = 0; next < origins.size();) {
    const MessageOrigin& origin = origins[next];
    Json message = std::move(messages[next++]);
    if (!message.contains("tool_calls") || message["tool_calls"].size() < 2) {
      add_message(std::move(message), origin);
      continue;
    }
    changed = true;
    const Json role = message["role"];
    Json calls = std::move(message["tool_calls"]);
    for (Json& call : calls) {
      const bool is_answered =
          next < origins.size() && is_tool_result(messages[next]) &&
          text_member(messages[next], "tool_call_id") == text_member(call, "id");
      const bool is_first = &call == &calls.front();
      message["tool_calls"] = Json::array({std::move(call)});
      add_message(std::exchange(message, {{"role", role}, {"content", ""}}),
                  is_first ? origin : MessageOrigin{.field = origin.field});
      if (!is_answered) continue;
      add_message(std::move(messages[next]), origins[next]);
      ++next;
    }
  }
  return changed;
}

bool Rewording::merge_neighbours() {
  Json messages = std::exchange(*messages_, Json::array());
  const std::vector<MessageOrigin> origins = std::exchange(origins_, {});
  for (size_t i = 0; i < origins.size(); ++i) {
    Json& message = messages[i];
    const bool merges = i > 0 && message["role"] == messages_->back()["role"] &&
                        !is_tool_result(message) && !messages_->back().contains("tool_calls");
    if (!merges) {
      add_message(std::move(message), origins[i]);
      continue;
    }
    append_message(messages_->back(), std::move(message));
    if (!origins_.back().first_media) origins_.back().first_media = origins[i].first_media;
  }
  return origins_.size() < origins.size();
}

bool Rewording::write_calls_and_results_as_text() {
  bool changed = false;
  for (Json& message : *messages_) {
    const bool has_calls = message.contains("tool_calls");
    const bool is_result = is_tool_result(message);
    if (has_calls) write_calls_as_text(message, call_format_.value_or(CallFormat::kHermes));
    if (is_result) make_users_message_of_result(message);
    fit_form(message);
    changed |= has_calls || is_result;
  }
  return changed;
}

bool Rewording::make_users_messages_of_instructions() {
  bool changed = false;
  for (Json& message : *messages_) {
    if (!is_instruction(message)) continue;
    message["role"] = "user";
    fit_form(message);
    changed = true;
  }
  return changed;
}

}  // namespace foveal
