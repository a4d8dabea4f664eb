#include "chat/render/template_traits.h"

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "text/template/template_refusal.h"

namespace foveal {
namespace {

constexpr std::string_view kSoughtText = "TextOfTheTriedMessage";
constexpr std::string_view kPrintedKeys[] = {"'text': '", R"("text": ")", R"("text":")"};
constexpr std::array<std::string_view, 7> kEffortLevels = {"none", "minimal", "low", "medium",
                                                           "high", "xhigh",   "max"};

Json trial_message(std::string_view role, std::string_view text, bool as_parts) {
  const Json part = {{"type", "text"}, {"text", text}};
  return {{"role", role}, {"content", as_parts ? Json::array({part}) : Json(text)}};
}

/// Empty if the template refuses the messages.
std::string try_render(const ChatTemplate& chat_template, const Json& messages,
                       Json variables = Json::object()) {
  try {
    variables["messages"] = messages;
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

bool needs_users_parts(const ChatTemplate& chat_template) {
  if (reads_form(chat_template, "user", false)) return false;
  if (reads_form(chat_template, "user", true)) return true;
  // Neither form will do without members that only a request can supply.
  try {
    const Json messages = Json::array({trial_message("user", kSoughtText, false)});
    chat_template.render({{"messages", messages}}, false);
  } catch (const RequestError& error) {
    return dynamic_cast<const TemplateRefusal*>(&error) != nullptr;
  }
  return false;
}

std::vector<int> efforts_taken(const ChatTemplate& chat_template, bool as_parts, bool thinks) {
  const Json messages = Json::array({trial_message("user", "other", as_parts)});
  std::vector<int> levels;
  for (int level = 0; level < std::ssize(kEffortLevels); ++level) {
    const Json settings = {{"reasoning_effort", kEffortLevels[level]},
                           {"enable_thinking", thinks},
                           {"add_generation_prompt", true}};
    if (!try_render(chat_template, messages, settings).empty()) levels.push_back(level);
  }
  return levels;
}

}  // namespace

TemplateTraits::TemplateTraits(const ChatTemplate& chat_template, ContentFormat format)
    : takes_parts_(format == ContentFormat::kAuto ? chat_template.takes_content_parts()
                                                  : format == ContentFormat::kOpenAi),
      knows_developer_(tells_developer_apart(chat_template, takes_parts_)),
      refuses_plain_text_(format != ContentFormat::kString && needs_users_parts(chat_template)),
      taken_efforts_{efforts_taken(chat_template, takes_parts_, false),
                     efforts_taken(chat_template, takes_parts_, true)} {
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

std::string_view TemplateTraits::nearest_effort(std::string_view effort, bool thinks) const {
  const std::vector<int>& taken = taken_efforts_[thinks ? 1 : 0];
  const auto asked = std::ranges::find(kEffortLevels, effort) - kEffortLevels.begin();
  if (taken.empty() || asked == std::ssize(kEffortLevels)) return effort;
  const auto distance = [&](int level) { return std::pair(std::abs(level - asked), -level); };
  return kEffortLevels[std::ranges::min(taken, {}, distance)];
}

bool TemplateTraits::loses_later(std::string_view role) const {
  return std::ranges::count(first_only_roles_, role) > 0;
}

}  // namespace foveal
