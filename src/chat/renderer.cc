#include "chat/renderer.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/limits.h"
#include "base/system.h"
#include "chat/json_parser.h"

namespace foveal {
namespace {

constexpr size_t kMaxTemplateKwargs = 256;
constexpr int kImageMarker = 0;
constexpr int kVideoMarker = 1;

/// Templates take a past call's arguments as an object, while clients send them as JSON text.
Json parsed_arguments(const Field& arguments, size_t& json_values) {
  if (arguments.is_object()) return *arguments.json();
  const std::string_view text = arguments ? arguments.text() : "";
  if (text.find_first_not_of(" \t\r\n") == std::string_view::npos || text == "null") {
    return Json::object();
  }
  return *parse_json_object(std::string(text), arguments.path(), json_values);
}

Json parsed_tool_calls(const Field& calls, size_t& json_values) {
  Json result = Json::array();
  for (size_t i = 0; i < calls.size(); ++i) {
    const Field function = calls.item(i)["function"];
    if (!function.is_object()) throw function.mismatch("an object");
    Json call = *calls.item(i).json();
    call["function"]["arguments"] = parsed_arguments(function["arguments"], json_values);
    result.push_back(std::move(call));
  }
  return result;
}

/// Adds all that a message has beside its role and content. Null members are left out, since
/// templates ask whether a key is present.
void add_other_members(const Field& source, Json::object_t& message, size_t& json_values) {
  const auto members = source.members();
  message.reserve(members.size() + 3);
  for (const auto& [key, value] : members) {
    const bool handled_apart = key == "role" || key == "content" || key == "tool_calls" ||
                               key == "reasoning" || key == "reasoning_content";
    if (value && !handled_apart) message.emplace_back(key, *value.json());
  }
  if (const Field calls = source["tool_calls"]; calls && calls.size() > 0) {
    message.emplace_back("tool_calls", parsed_tool_calls(calls, json_values));
  }
  if (const Field reasoning = source[source["reasoning"] ? "reasoning" : "reasoning_content"]) {
    message.emplace_back("reasoning", reasoning.text());
    message.emplace_back("reasoning_content", reasoning.text());
  }
}

void add_kwargs(const Field& kwargs, Json& variables) {
  if (!kwargs.object()) return;
  if (kwargs.json()->size() > kMaxTemplateKwargs) {
    throw bad_value(kwargs.path(), "has {} keys, but at most {} are allowed", kwargs.json()->size(),
                    kMaxTemplateKwargs);
  }
  for (const auto& [key, value] : kwargs.members()) {
    if (!value) continue;
    if (key == "messages") throw bad_value(value.path(), "cannot replace the messages");
    variables[std::string(key)] = *value.json();
  }
}

/// Every variable but the messages. A field of the request beats its keyword arguments, which beat
/// the server's.
Json settings_of(const Conversation& conversation, const Json& default_kwargs) {
  Json variables = {{"tools", nullptr}, {"documents", nullptr}};
  add_kwargs(Field(default_kwargs, "chat_template_kwargs"), variables);
  if (conversation.reasoning_effort) {
    variables["enable_thinking"] = *conversation.reasoning_effort != "none";
  }
  if (conversation.chat_template_kwargs) {
    add_kwargs(Field(*conversation.chat_template_kwargs, "chat_template_kwargs"), variables);
  }
  if (conversation.reasoning_effort) variables["reasoning_effort"] = *conversation.reasoning_effort;

  const Field kwargs(variables, "chat_template_kwargs");
  const bool continues = conversation.continue_final_message.value_or(
      kwargs["continue_final_message"].boolean_or(false));
  const bool prompts = conversation.add_generation_prompt.value_or(
      kwargs["add_generation_prompt"].boolean_or(!continues));
  if (continues && prompts) {
    throw bad_value("continue_final_message",
                    "cannot be true together with add_generation_prompt; set one to false");
  }
  variables["continue_final_message"] = continues;
  variables["add_generation_prompt"] = prompts;
  if (conversation.tools) variables["tools"] = *conversation.tools;
  if (conversation.documents) variables["documents"] = *conversation.documents;
  return variables;
}

/// As templates spell it.
const char* part_type(Part::Kind kind) {
  if (kind == Part::Kind::kText) return "text";
  return kind == Part::Kind::kImage ? "image" : "video";
}

std::vector<std::string> markers_of(const ModelInfo& model) {
  if (!model.media) return {};
  if (model.media->video_marker().empty()) return {model.media->image_marker()};
  return {model.media->image_marker(), model.media->video_marker()};
}

void require_one_site_each(const RenderedChat& chat, int marker, Part::Kind kind, size_t parts) {
  const size_t sites = std::ranges::count(chat.sites, marker, &RenderedChat::Site::marker);
  if (sites == parts) return;
  throw bad_value("messages",
                  "the chat template {0} {1}s: it made {2} places for the {3} that were sent; "
                  "put {1}s in user messages, or use another --chat-template",
                  sites < parts ? "dropped" : "repeated", part_type(kind), sites, parts);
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

/// Whether a template that loops over a user's parts does so for `role` too. Some print that role's
/// content as it is, or drop it unless it is a string; others drop it if it is one. So it is tried.
bool reads_parts_of(const ChatTemplate& chat_template, std::string_view role) {
  const std::string sought = "TextOfTheTriedRole";
  Json messages = Json::array();
  const auto add = [&](std::string_view speaker) {
    const Json part = {{"type", "text"}, {"text", speaker == role ? sought : "other"}};
    messages.push_back({{"role", speaker}, {"content", Json::array({part})}});
  };
  if (role == "system") add(role);
  add("user");
  if (role != "system") add("assistant");
  if (role == "tool") add(role);
  const std::string text = try_render(chat_template, messages);
  const size_t found = text.find(sought);
  if (found == std::string::npos) return false;
  const char next = text[found + sought.size()];
  return next != '\'' && next != '"';  // A quote shows that the list itself was printed.
}

/// Whether the template treats the role "developer" otherwise than one that it has never heard of.
bool knows_developer(const ChatTemplate& chat_template, bool content_as_parts) {
  const Json content =
      content_as_parts ? Json::array({{{"type", "text"}, {"text", "other"}}}) : Json("other");
  const auto render_as = [&](std::string_view role) -> std::string {
    const Json messages = Json::array(
        {{{"role", role}, {"content", content}}, {{"role", "user"}, {"content", content}}});
    std::string text = try_render(chat_template, messages);
    const std::string_view stem = role.substr(1);  // Some templates capitalize a role.
    for (size_t at = 0; (at = text.find(stem)) != text.npos;) text.erase(at, stem.size());
    return text;
  };
  return render_as("developer") != render_as("daydreamer");
}

/// Whether the template shows a message of `role` that is not the first. Some refuse one, and
/// others drop it.
bool shows_later(const ChatTemplate& chat_template, std::string_view role) {
  const std::string sought = "TextOfTheLaterMessage";
  const auto shows = [&](bool as_parts) {
    Json messages = Json::array();
    const auto add = [&](std::string_view speaker, const std::string& text) {
      const Json part = {{"type", "text"}, {"text", text}};
      messages.push_back(
          {{"role", speaker}, {"content", as_parts ? Json::array({part}) : Json(text)}});
    };
    for (const char* speaker : {"system", "user", "assistant"}) add(speaker, "other");
    add(role, sought);
    add("user", "other");
    return try_render(chat_template, messages).find(sought) != std::string::npos;
  };
  return shows(false) || shows(true);
}

/// Text that no template could print is refused before it is copied for one.
void check_text_bytes(std::span<const Message> messages) {
  size_t bytes = 0;
  for (const Message& message : messages) {
    for (const Part& part : message.parts) {
      if (part.kind == Part::Kind::kText) bytes += part.content.size();
    }
  }
  if (const size_t most = request_limits().template_text(); bytes > most) {
    throw bad_value("messages",
                    "hold {} of text, but a chat template may write {}; send less, or raise "
                    "FOVEAL_MAX_TEMPLATE_MEMORY",
                    format_bytes(bytes), format_bytes(most));
  }
}

bool gives_instructions(const Message* message) {
  return message->role == "system" || message->role == "developer";
}

/// One system message for them all. Its text is kept in `text`.
Message merge_instructions(std::span<const Message* const> messages, std::string& text) {
  Message merged{.role = "system"};
  for (const Message* message : messages) {
    const std::string own = message->text();
    text.append(text.empty() || own.empty() ? "" : "\n\n").append(own);
    for (const Part& part : message->parts) {
      if (part.kind != Part::Kind::kText) merged.parts.push_back(part);
    }
  }
  merged.parts.push_back({.content = text});
  return merged;
}

}  // namespace

Renderer::Renderer(const ModelInfo& model, const ChatOptions& options,
                   const std::optional<std::string>& source)
    : model_(&model),
      own_template_(source ? ChatTemplate::load(model.tokenizer_folder, source, markers_of(model))
                           : nullptr),
      template_(source ? own_template_.get() : model.chat_template.get()),
      max_images_(options.max_images),
      max_videos_(options.max_videos) {
  const std::string flag = "--default-chat-template-kwargs";
  try {
    default_kwargs_ = parse_json_object(options.default_chat_template_kwargs, flag);
    Json trial = Json::object();
    add_kwargs(Field(*default_kwargs_, flag), trial);
  } catch (const RequestError& error) {
    throw LoadError("{}", error.what());
  }
  const ContentFormat format = options.chat_template_content_format;
  content_as_parts_ = format == ContentFormat::kAuto ? template_ && template_->takes_content_parts()
                                                     : format == ContentFormat::kOpenAi;
  if (!template_) return;
  knows_developer_ = knows_developer(*template_, content_as_parts_);
  for (const char* role : {"system", "developer"}) {
    if (!shows_later(*template_, role)) first_only_roles_.emplace_back(role);
  }
  if (!content_as_parts_) return;
  for (const char* role : {"system", "assistant", "tool"}) {
    if (!reads_parts_of(*template_, role)) plain_roles_.emplace_back(role);
  }
}

/// Instructions that the template would refuse or drop go first, as one system message.
bool Renderer::must_merge_instructions(std::span<const Message> messages) const {
  return std::ranges::any_of(messages, [&](const Message& message) {
    if (message.role == "developer" && !knows_developer_) return true;
    return &message != messages.data() && std::ranges::count(first_only_roles_, message.role) > 0;
  });
}

RenderedConversation Renderer::render(const Conversation& conversation) const {
  if (!template_) {
    throw bad_value("messages",
                    "this model has no chat template; send a plain prompt, or start foveal with "
                    "--chat-template");
  }
  check_text_bytes(conversation.messages);
  std::vector<const Message*> ordered;
  ordered.reserve(conversation.messages.size());
  for (const Message& message : conversation.messages) ordered.push_back(&message);
  const bool merges = must_merge_instructions(conversation.messages);
  const auto others =
      merges ? std::stable_partition(ordered.begin(), ordered.end(), gives_instructions)
             : ordered.begin();
  const std::vector<const Part*> images = find_media(ordered, Part::Kind::kImage);
  const std::vector<const Part*> videos = find_media(ordered, Part::Kind::kVideo);
  std::string instructions;
  const Message merged = merge_instructions({ordered.begin(), others}, instructions);
  if (merges) ordered.insert(ordered.erase(ordered.begin(), others), &merged);

  Json variables = settings_of(conversation, *default_kwargs_);
  Json& messages = variables["messages"] = Json::array();
  size_t json_values = 0;  // In the arguments of all calls.
  for (const Message* each : ordered) {
    const Message& message = *each;
    Json::object_t entry;
    entry.emplace_back("role", message.role);
    entry.emplace_back("content", nullptr);
    if (message.source) {
      const ptrdiff_t index = each - conversation.messages.data();
      add_other_members(Field(*message.source, fmt::format("messages[{}]", index)), entry,
                        json_values);
    }
    entry["content"] = content_of(message);  // Last, since a growing object copies its members.
    messages.push_back(std::move(entry));
  }

  RenderedChat chat;
  try {
    chat = template_->render(variables, variables["continue_final_message"] == true);
  } catch (const RequestError& error) {
    throw error.at("messages");
  }
  require_one_site_each(chat, kImageMarker, Part::Kind::kImage, images.size());
  require_one_site_each(chat, kVideoMarker, Part::Kind::kVideo, videos.size());

  RenderedConversation result{.text = std::move(chat.text)};
  auto next_image = images.begin();
  auto next_video = videos.begin();
  for (const RenderedChat::Site& site : chat.sites) {
    const bool is_image = site.marker == kImageMarker;
    const std::string marker =
        is_image ? model_->media->image_marker() : model_->media->video_marker();
    result.media.push_back(is_image ? *next_image++ : *next_video++);
    result.sites.push_back({.offset = site.offset, .length = marker.size()});
  }
  return result;
}

void Renderer::check_media(std::span<const Part> media) const {
  size_t images = 0;
  size_t videos = 0;
  for (const Part& part : media) {
    check_part(part, part.kind == Part::Kind::kImage ? images++ : videos++);
  }
}

void Renderer::check_part(const Part& part, size_t earlier_of_its_kind) const {
  const bool is_image = part.kind == Part::Kind::kImage;
  if (!model_->media) {
    throw bad_value(part.field,
                    "is {}, but this model is served for text only; leave it out, or serve a "
                    "vision-language model",
                    is_image ? "an image" : "a video");
  }
  if (!is_image && model_->media->video_marker().empty()) {
    throw bad_value(part.field,
                    "is a video, but this model takes only images; send some of its frames as "
                    "images, or serve a model that takes video");
  }
  const int most = is_image ? max_images_ : max_videos_;
  if (std::cmp_greater_equal(earlier_of_its_kind, most)) {
    throw bad_value(part.field,
                    "a prompt may hold at most {} {}s; send fewer, or raise --limit-mm-per-prompt",
                    most, part_type(part.kind));
  }
}

std::vector<const Part*> Renderer::find_media(std::span<const Message* const> messages,
                                              Part::Kind kind) const {
  std::vector<const Part*> found;
  for (const Message* message : messages) {
    for (const Part& part : message->parts) {
      if (part.kind != kind) continue;
      check_part(part, found.size());
      found.push_back(&part);
    }
  }
  return found;
}

Json Renderer::content_of(const Message& message) const {
  const bool has_media = std::ranges::any_of(
      message.parts, [](const Part& part) { return part.kind != Part::Kind::kText; });
  const bool prints_whole = std::ranges::count(plain_roles_, message.role) > 0;
  if (content_as_parts_ && (has_media || !prints_whole)) {
    Json parts = Json::array();
    for (const Part& part : message.parts) {
      Json& entry = parts.emplace_back(Json::object());
      entry["type"] = part_type(part.kind);
      if (part.kind == Part::Kind::kText) entry["text"] = part.content;
    }
    return parts;
  }

  std::string text = message.text();
  if (!has_media) return text;
  // As in vLLM, a message's media go before its text, one to a line.
  std::string content;
  for (const Part& part : message.parts) {
    if (part.kind == Part::Kind::kText) continue;
    content += template_->binding(part.kind == Part::Kind::kImage ? model_->media->image_text()
                                                                  : model_->media->video_text());
    content += '\n';
  }
  if (text.empty()) content.pop_back();
  return content + text;
}

}  // namespace foveal
