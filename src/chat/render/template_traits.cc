#include "chat/render/template_traits.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace foveal {
namespace {

constexpr std::string_view kSoughtText = "TextOfTheTriedMessage";
constexpr std::string_view kPrintedKeys[] = {"'text': '", R"("text": ")", R"("text":")"};

Json trial_message(std::string_view role, std::string_view text, bool as_parts) {
  const Json part = {{"type", "text"}, {"text", text}};
  return {{"role", role}, {"content", as_parts ? Json::array({part}) : Json(text)}};
}

/// Empty if the template refuses the messages.
std::string try_render(const ChatTemplate& chat_template, const Json& messages) {
  try {
    const Json variables = {
        {"messages", messages}, {"add_generation_prompt", false}, {"tools", nullptr}};
    return chat_template.render(variables, false).text;
  } catch (const RequestError&) {
    return "";
  }
}

/// Whether a template that loops over a user's parts shows the text of `role` in this form. Some
/// print a list as it is, or drop it; others drop a string.
bool reads_form(const ChatTemplate& chat_template, std::string_view role, bool as_parts) {
  Json messages = Json::array();
  const auto add = [&](std::string_view speaker) {
    messages.push_back(speaker == role ? trial_message(role, kSoughtText, as_parts)
                                       : trial_message(speaker, "other", true));
  };
  if (role == "system") add(role);
  add("user");
  if (role == "assistant" || role == "tool") add("assistant");
  if (role == "tool") {  // Some templates show a result only after a call.
    const Json function = {{"name", "f"}, {"arguments", Json::object()}};
    const Json call = {{"id", "123456789"}, {"type", "function"}, {"function", function}};
    messages.back()["tool_calls"] = Json::array({call});
    add(role);
    messages.back()["tool_call_id"] = call["id"];
  }
  const std::string text = try_render(chat_template, messages);
  const size_t found = text.find(kSoughtText);
  if (found == std::string::npos) return false;
  // The part's own key in quotes shows that the list itself was printed.
  const std::string_view before = std::string_view(text).substr(0, found);
  return std::ranges::none_of(kPrintedKeys, [&](auto key) { return before.ends_with(key); });
}

bool tells_developer_apart(const ChatTemplate& chat_template, bool as_parts) {
  const auto render_as = [&](std::string_view role) {
    std::string text =
        try_render(chat_template, Json::array({trial_message(role, "other", as_parts),
                                               trial_message("user", "other", as_parts)}));
    const std::string_view stem = role.substr(1);  // Some templates capitalize a role.
    for (size_t at = 0; (at = text.find(stem)) != text.npos;) text.erase(at, stem.size());
    return text;
  };
  return render_as("developer") != render_as("daydreamer");
}

bool shows_later(const ChatTemplate& chat_template, std::string_view role, bool as_parts) {
  Json messages = Json::array();
  for (const char* speaker : {"system", "user", "assistant"}) {
    messages.push_back(trial_message(speaker, "other", as_parts));
  }
  messages.push_back(trial_message(role, kSoughtText, as_parts));
  messages.push_back(trial_message("user", "other", as_parts));
  return try_render(chat_template, messages).find(kSoughtText) != std::string::npos;
}

}  // namespace

TemplateTraits::TemplateTraits(const ChatTemplate& chat_template, ContentFormat format)
    : takes_parts_(format == ContentFormat::kAuto ? chat_template.takes_content_parts()
                                                  : format == ContentFormat::kOpenAi),
      knows_developer_(tells_developer_apart(chat_template, takes_parts_)) {
  for (const char* role : {"system", "developer"}) {
    if (!shows_later(chat_template, role, false) && !shows_later(chat_template, role, true)) {
      first_only_roles_.emplace_back(role);
    }
  }
  for (const std::string role : {"system", "user", "assistant", "tool"}) {
    if (!takes_parts_ || (role != "user" && !reads_form(chat_template, role, true))) {
      forms_[role] = ContentForm::kString;
    } else if (format == ContentFormat::kAuto && reads_form(chat_template, role, false)) {
      forms_[role] = ContentForm::kEither;
    } else {
      forms_[role] = ContentForm::kParts;
    }
  }
}

ContentForm TemplateTraits::form_of(std::string_view role) const {
  const auto found = forms_.find(role);
  return found == forms_.end() ? forms_.at("user") : found->second;
}

bool TemplateTraits::loses_later(std::string_view role) const {
  return std::ranges::count(first_only_roles_, role) > 0;
}

}  // namespace foveal
