#include "chat/render/renderer.h"

#include <algorithm>
#include <deque>
#include <exception>
#include <nlohmann/json.hpp>

#include "base/limits.h"
#include "base/system.h"
#include "chat/output/parsers/parser_names.h"
#include "chat/render/rewording.h"
#include "chat/render/template_variables.h"
#include "chat/request/json_parser.h"
#include "text/template/template_refusal.h"

namespace foveal {
namespace {

constexpr int kMaxRenderings = 16;  // Of one conversation; the first is usually the last.
constexpr int kImageMarker = 0;
constexpr int kVideoMarker = 1;

/// A part's type, as templates spell it.
const char* part_type(Part::Kind kind) {
  if (kind == Part::Kind::kText) return "text";
  return kind == Part::Kind::kImage ? "image" : "video";
}

std::vector<std::string> markers_of(const ModelInfo& model) {
  if (!model.media) return {};
  if (model.media->video_marker().empty()) return {model.media->image_marker()};
  return {model.media->image_marker(), model.media->video_marker()};
}

bool is_media(const Part& part) { return part.kind != Part::Kind::kText; }

size_t count_sites(const RenderedChat& chat, int marker) {
  return std::ranges::count(chat.sites, marker, &RenderedChat::Site::marker);
}

/// `suspect` is the part to blame if there are too few sites, or null. Otherwise it is `field`.
RequestError misplaced_media(Part::Kind kind, size_t sites, size_t parts, const Part* suspect,
                             const std::string& field) {
  return bad_value(suspect && sites < parts ? suspect->field : field,
                   "the chat template {0} {1}s: it made {2} places for the {3} that were sent; "
                   "put {1}s in user messages, or use another --chat-template",
                   sites < parts ? "dropped" : "repeated", part_type(kind), sites, parts);
}

/// Text that no template could print is refused before it is copied for one.
void check_text_bytes(const Conversation& conversation) {
  size_t bytes = 0;
  for (const Message& message : conversation.messages) {
    for (const Part& part : message.parts) {
      if (part.kind == Part::Kind::kText) bytes += part.content.size();
    }
  }
  if (const size_t most = request_limits().template_text(); bytes > most) {
    throw bad_value(conversation.field,
                    "hold {} of text, but a chat template may write {}; send less, or raise "
                    "FOVEAL_MAX_TEMPLATE_MEMORY",
                    format_bytes(bytes), format_bytes(most));
  }
}

bool gives_instructions(const Message* message) {
  return message->role == "system" || message->role == "developer";
}

/// Merges system and developer messages into one system message, whose text is kept in `text`.
Message merge_instructions(std::span<const Message* const> messages, std::string& text) {
  Message merged{.role = "system", .field = messages.empty() ? "" : messages[0]->field};
  for (const Message* message : messages) {
    std::string own = message->text();
    if (const std::string_view name = message->name.value_or(""); !name.empty()) {
      own.insert(0, fmt::format("{}: ", name));
    }
    text.append(text.empty() || own.empty() ? "" : "\n\n").append(own);
    for (const Part& part : message->parts) {
      if (part.kind != Part::Kind::kText) merged.parts.push_back(part);
    }
  }
  merged.parts.push_back({.content = text});
  return merged;
}

void fit_effort(const TemplateTraits& traits, Json& variables) {
  const auto effort = variables.find("reasoning_effort");
  if (effort == variables.end() || !effort->is_string()) return;
  const bool thinks = variables.value("enable_thinking", Json(true)) != false;
  *effort = std::string(traits.nearest_effort(effort->get_ref<const std::string&>(), thinks));
}

}  // namespace

Part::Kind shown_kind(const Part& part, const ModelInfo& model) {
  const bool takes_only_images = model.media && model.media->video_marker().empty();
  return part.kind == Part::Kind::kVideo && takes_only_images ? Part::Kind::kImage : part.kind;
}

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
    add_template_kwargs(Field(*default_kwargs_, flag), trial);
  } catch (const RequestError& error) {
    throw LoadError("{}", error.what());
  }
  if (!options.output.tool_call_parser.empty()) {
    call_format_ = call_format_named(options.output.tool_call_parser);
  }
  if (template_) {
    traits_ = std::make_unique<TemplateTraits>(*template_, options.chat_template_content_format);
  }
}

/// Whether the template would refuse or drop a system or developer message among those before the
/// first reply. If so, all of those go first, as one system message.
bool Renderer::must_merge_instructions(std::span<const Message> messages) const {
  return std::ranges::any_of(messages, [&](const Message& message) {
    if (message.role == "developer" && !traits_->knows_developer()) return true;
    return &message != messages.data() && traits_->loses_later(message.role);
  });
}

/// Instructions that follow a reply keep their place, under a role that the template shows there.
/// At the front they would change the start of the prompt, and so miss the prefix cache.
std::string_view Renderer::role_after_reply(const Message& message) const {
  if (!gives_instructions(&message)) return message.role;
  const std::string_view role = traits_->knows_developer() ? message.role : "system";
  return traits_->loses_later(role) ? "user" : role;
}

RenderedConversation Renderer::render(const Conversation& conversation) const {
  if (!template_) {
    throw bad_value(conversation.field,
                    "this model has no chat template; send a plain prompt, or start foveal with "
                    "--chat-template");
  }
  check_text_bytes(conversation);
  std::vector<const Message*> ordered;
  ordered.reserve(conversation.messages.size());
  for (const Message& message : conversation.messages) ordered.push_back(&message);
  const auto reply = std::ranges::find(conversation.messages, "assistant", &Message::role);
  const std::span<const Message> opening(conversation.messages.begin(), reply);
  const bool merges = must_merge_instructions(opening);
  const auto opening_end = ordered.begin() + std::ssize(opening);
  const auto others = merges
                          ? std::stable_partition(ordered.begin(), opening_end, gives_instructions)
                          : ordered.begin();
  const std::vector<const Part*> images = find_media(ordered, Part::Kind::kImage);
  const std::vector<const Part*> videos = find_media(ordered, Part::Kind::kVideo);
  std::deque<Message> recast;
  for (const Message*& message : std::span(opening_end, ordered.end())) {
    const std::string_view role = role_after_reply(*message);
    if (role == message->role) continue;
    recast.emplace_back(*message).role = role;
    message = &recast.back();
  }
  std::string instructions;
  const Message merged = merge_instructions({ordered.begin(), others}, instructions);
  if (merges) ordered.insert(ordered.erase(ordered.begin(), others), &merged);

  Json variables = template_settings(conversation, *default_kwargs_);
  fit_effort(*traits_, variables);
  Json& messages = variables["messages"] = Json::array();
  std::vector<MessageOrigin> origins;
  origins.reserve(ordered.size());
  size_t json_values = 0;
  for (const Message* message : ordered) {
    const auto media = std::ranges::find_if(message->parts, is_media);
    origins.push_back({.field = message->field,
                       .first_media = media == message->parts.end() ? nullptr : &*media});
    Json& entry = messages.emplace_back(template_message(*message, json_values));
    entry["content"] = content_of(*message);
  }
  Rewording rewording(variables, std::move(origins), *traits_, call_format_);
  RenderedChat chat =
      render_whole(conversation, variables, rewording, images.size(), videos.size());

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

/// Renders until nothing is refused or left out. If rewording makes the template fail, or lose
/// other text, the client is told of the fault that its own request met.
RenderedChat Renderer::render_whole(const Conversation& conversation, Json& variables,
                                    Rewording& rewording, size_t images, size_t videos) const {
  const bool continues = variables["continue_final_message"] == true;
  std::exception_ptr refusal;
  std::vector<LostText> first_losses;
  for (int rendering = 0; rendering < kMaxRenderings; ++rendering) {
    RenderedChat chat;
    jinja::ShownText shown;
    try {
      chat = template_->render(variables, continues, shown);
    } catch (const TemplateRefusal& error) {
      if (!refusal) refusal = std::make_exception_ptr(with_field(error, conversation.field));
      if (!rewording.reshape()) break;
      continue;
    } catch (const RequestError& error) {
      if (rewording.move_media_of_instructions()) continue;  // Gemma's reads any part as text.
      if (refusal) break;
      // The template knows its own variables, which not every protocol spells alike.
      const bool is_continuation = error.field() == "continue_final_message";
      throw with_field(error, is_continuation ? conversation.continue_field : conversation.field);
    }

    const size_t image_sites = count_sites(chat, kImageMarker);
    const size_t video_sites = count_sites(chat, kVideoMarker);
    if (image_sites != images || video_sites != videos) {
      const Part* suspect = rewording.media_of_other_roles();
      refusal = std::make_exception_ptr(image_sites != images
                                            ? misplaced_media(Part::Kind::kImage, image_sites,
                                                              images, suspect, conversation.field)
                                            : misplaced_media(Part::Kind::kVideo, video_sites,
                                                              videos, suspect, conversation.field));
      if (!rewording.move_media_results() && !rewording.move_media_of_instructions()) break;
      continue;
    }

    const std::vector<LostText> losses = rewording.reword(shown);
    if (losses.empty()) return chat;
    if (first_losses.empty()) {
      first_losses = losses;
      refusal = std::make_exception_ptr(losses.front().refusal());
    }
    const auto stuck = std::ranges::find(losses, false, &LostText::reworded);
    if (stuck == losses.end()) continue;
    const auto original = std::ranges::find(first_losses, stuck->field, &LostText::field);
    if (original == first_losses.end()) break;
    throw original->refusal();
  }
  FOVEAL_CHECK(refusal != nullptr);
  std::rethrow_exception(refusal);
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
                    part.is_file ? "a file other than text"
                    : is_image   ? "an image"
                                 : "a video");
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
  size_t images = 0;
  size_t videos = 0;
  for (const Message* message : messages) {
    for (const Part& part : message->parts) {
      if (shown_kind(part, *model_) != kind) continue;
      if (!part.is_restated)
        check_part(part, part.kind == Part::Kind::kImage ? images++ : videos++);
      found.push_back(&part);
    }
  }
  return found;
}

/// Content keeps the form that it was sent in, as it would in transformers, if the template can
/// read that.
Json Renderer::content_of(const Message& message) const {
  const bool has_media = std::ranges::any_of(message.parts, is_media);
  const ContentForm form = traits_->form_of(message.role);
  const bool has_members = std::ranges::any_of(message.parts, has_template_members);
  const bool is_list = message.has_list || has_members;
  if ((has_media ? traits_->takes_parts() : is_list && form != ContentForm::kString) ||
      (has_members && message.role == "user" && traits_->refuses_plain_text())) {
    Json parts = template_parts(message);
    for (size_t i = 0; i < parts.size(); ++i) {
      const Part::Kind kind = shown_kind(message.parts[i], *model_);
      const bool as_text = kind == Part::Kind::kVideo && model_->media->writes_video_as_text();
      parts[i]["type"] = part_type(as_text ? Part::Kind::kText : kind);
      if (as_text) parts[i]["text"] = template_->binding(model_->media->video_text());
    }
    return parts;
  }

  std::string text = message.text();
  if (!has_media) {
    if (form != ContentForm::kParts) return text;
    // Templates set calls apart from any list that is not empty.
    if (text.empty() && !message.calls.empty()) return Json::array();
    return Json::array({{{"type", "text"}, {"text", std::move(text)}}});
  }
  // As in vLLM, a message's media go before its text, one to a line.
  std::string content;
  for (const Part& part : message.parts) {
    if (part.kind == Part::Kind::kText) continue;
    content += template_->binding(shown_kind(part, *model_) == Part::Kind::kImage
                                      ? model_->media->image_text()
                                      : model_->media->video_text());
    content += '\n';
  }
  if (text.empty()) content.pop_back();
  return content + text;
}

}  // namespace foveal
