#include "chat/request/messages.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/limits.h"
#include "chat/request/file_part.h"

namespace foveal {
namespace {

struct TextSpelling {
  std::string_view type;
  std::string_view key;
};

constexpr std::array<TextSpelling, 5> kTextSpellings = {{{"text", "text"},
                                                         {"input_text", "text"},
                                                         {"output_text", "text"},
                                                         {"refusal", "refusal"},
                                                         {"thinking", "thinking"}}};

constexpr std::array<std::string_view, 7> kUnsupportedTypes = {
    "video_embeds", "audio_url", "input_audio", "audio",
    "audio_embeds", "image_pil", "image_embeds"};

/// A part's `type`, or else the type that its keys imply.
std::string_view type_of(const Field& part) {
  if (const Field type = part["type"]) return type.text();
  if (part["image_url"]) return "image_url";
  if (part["video_url"]) return "video_url";
  if (part["file"] || part["file_data"] || part["file_url"]) return "file";
  if (part["image"]) return "image";
  if (part["video"]) return "video";
  for (const auto& [key, value] : part.members()) {  // The URL may be null beside a uuid.
    if (part["uuid"] && (key == "image_url" || key == "video_url")) return key;
  }
  for (const std::string_view type : kUnsupportedTypes) {
    if (part[type]) return type;
  }
  throw part["type"].mismatch("a string such as \"text\" or \"image_url\"");
}

Part parse_media_part(const Field& part, Part::Kind kind) {
  const bool is_image = kind == Part::Kind::kImage;
  Field media = part[is_image ? "image_url" : "video_url"];
  for (const char* key : {is_image ? "image" : "video", "url"}) {  // transformers' spellings.
    if (!media && part[key]) media = part[key];
  }
  const Field url = media.is_object() ? media["url"] : media;
  refuse_mixed_part(part, kind);
  Part parsed{.kind = kind, .field = part.path(), .source = part.json()};
  if (const Field uuid = part["uuid"]) parsed.uuid = uuid.text();
  if (url || parsed.uuid.empty()) parsed.content = url.text();
  return parsed;
}

Part parse_part(const Field& part) {
  if (part.is_text()) return {.content = part.text()};
  if (!part.is_object()) throw part.mismatch("a string or an object");
  const std::string_view type = type_of(part);
  for (const TextSpelling& spelling : kTextSpellings) {
    if (type != spelling.type) continue;
    refuse_mixed_part(part, Part::Kind::kText);
    return {.content = part[spelling.key].text(), .source = part.json()};
  }
  if (type == "image_url" || type == "input_image" || type == "image") {
    return parse_media_part(part, Part::Kind::kImage);
  }
  if (type == "video_url" || type == "video") return parse_media_part(part, Part::Kind::kVideo);
  if (type == "file" || type == "input_file") return read_file_part(part);
  if (std::ranges::find(kUnsupportedTypes, type) != kUnsupportedTypes.end()) {
    throw not_supported(part.path(), fmt::format("a part of type {}", type));
  }
  throw bad_value(
      part["type"].path(),
      "{} is not a type of part; use \"text\", \"image_url\", \"video_url\" or \"file\"",
      quote(type));
}

/// Adds a message's `refusal` to its text, since it is what the assistant said.
void add_refusal(const Field& refusal, Message& message) {
  if (!refusal || refusal.text().empty()) return;
  if (!message.has_list && message.text().empty()) message.parts.clear();
  if (std::ranges::count(message.parts, refusal.text(), &Part::content) > 0) return;
  message.parts.push_back({.content = refusal.text()});
}

/// Throws for members of a message that hold content which no prompt can show.
void refuse_other_content(const Field& message) {
  const auto is_given = [&](std::string_view key) {
    const Field member = message[key];
    return member.is_list() ? member.size() > 0 : member.is_object() && !member.members().empty();
  };
  if (is_given("audio")) throw not_supported(message["audio"].path(), "audio");
  if (is_given("images")) {
    throw bad_value(message["images"].path(),
                    "is not read; send each as an image_url part of content");
  }
  const std::string_view role = message["role"].text();
  for (const char* key : {"tool_calls", "function_call"}) {
    if ((role == "system" || role == "developer") && is_given(key)) {
      throw bad_value(message[key].path(), "cannot be in instructions; use the role assistant");
    }
  }
}

PastCall parse_function(const Field& function) {
  if (!function.is_object()) throw function.mismatch("an object");
  return {.name = function["name"].text(),
          .arguments = function["arguments"],
          .function_source = function.json()};
}

std::vector<PastCall> parse_calls(const Field& message) {
  std::vector<PastCall> calls;
  const Field list = message["tool_calls"];
  for (size_t i = 0; list && i < list.size(); ++i) {
    const Field item = list.item(i);
    PastCall& call = calls.emplace_back(parse_function(item["function"]));
    if (item["id"].is_text()) call.id = item["id"].text();
    call.source = item.json();
  }
  // `function_call` is the retired form of one call. Some clients fill it with empty strings, or
  // repeat their first call in it.
  const Field retired = message["function_call"];
  if (retired.is_object() && retired["name"] && !retired["name"].text().empty()) {
    calls.emplace_back(parse_function(retired)).may_repeat_first = true;
  }
  return calls;
}

Message parse_message(const Field& field, ConversationSize& size) {
  if (!field.is_object()) throw field.mismatch("an object");
  Message message{.role = field["role"].text(), .field = field.path(), .source = field.json()};
  const Field content = field["content"];
  size.add_parts(content);
  size.add_calls(field["tool_calls"]);
  if (content.is_text()) {
    message.parts.push_back({.content = content.text()});
  } else if (content.is_list()) {
    message.has_list = true;
    for (size_t i = 0; i < content.size(); ++i)
      message.parts.push_back(parse_part(content.item(i)));
  } else if (content) {
    throw content.mismatch("a string or a list of parts");
  }
  add_refusal(field["refusal"], message);
  refuse_other_content(field);
  // A name or an id of another type reaches the template as any unknown member does.
  if (const Field name = field["name"]; name.is_text()) message.name = name.text();
  if (const Field id = field["tool_call_id"]; id.is_text()) message.call_id = id.text();
  message.calls = parse_calls(field);
  message.reasoning = field[field["reasoning"] ? "reasoning" : "reasoning_content"].optional_text();
  return message;
}

void check_conversation_size(size_t count, std::string_view what, const std::string& field) {
  if (const size_t most = request_limits().messages; count > most) {
    throw bad_value(field,
                    "brings the conversation to {} {}, but at most {} are allowed; send fewer, or "
                    "raise FOVEAL_MAX_MESSAGES",
                    count, what, most);
  }
}

}  // namespace

std::string Message::text() const {
  std::string joined;
  std::string_view separator;
  for (const Part& part : parts) {
    if (part.kind != Part::Kind::kText) continue;
    joined.append(separator).append(part.content);
    separator = "\n";
  }
  return joined;
}

void check_message_count(size_t count, const std::string& field) {
  if (count == 0) throw bad_value(field, "must hold at least one message");
  check_conversation_size(count, "messages", field);
}

void ConversationSize::add(size_t& count, const Field& list, std::string_view what) {
  if (list.is_list()) check_conversation_size(count += list.size(), what, list.path());
}

void refuse_mixed_part(const Field& part, Part::Kind kind) {
  constexpr std::pair<Part::Kind, std::string_view> kContentKeys[] = {
      {Part::Kind::kText, "text"},
      {Part::Kind::kImage, "image"},
      {Part::Kind::kImage, "image_url"},
      {Part::Kind::kVideo, "video"},
      {Part::Kind::kVideo, "video_url"}};
  for (const auto& [other, key] : kContentKeys) {
    if (other == kind) continue;
    const Field member = part[key];
    const Field content = member.is_object() ? member["url"] : member;
    if (content.is_text() && !content.text().empty()) {
      throw bad_value(member.path(), "is in a part of another type; send it as a part of its own");
    }
  }
}

Message parse_content(const Field& content, std::string_view role, std::string field) {
  Message message{.role = role, .field = std::move(field), .has_list = content.is_list()};
  if (!message.has_list) {
    if (!content.is_text()) throw content.mismatch("a string or a list of parts");
    message.parts.push_back({.content = content.text()});
    return message;
  }
  ConversationSize().add_parts(content);
  for (size_t i = 0; i < content.size(); ++i) message.parts.push_back(parse_part(content.item(i)));
  return message;
}

std::vector<Message> parse_messages(const Field& list) {
  check_message_count(list.size(), list.path());
  ConversationSize size;
  std::vector<Message> messages;
  messages.reserve(list.size());
  for (size_t i = 0; i < list.size(); ++i) messages.push_back(parse_message(list.item(i), size));
  return messages;
}

}  // namespace foveal
