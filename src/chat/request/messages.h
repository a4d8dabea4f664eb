#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "chat/request/field.h"
#include "chat/request/tools.h"

namespace foveal {

// These types refer to text and JSON that their maker keeps alive, so that neither a long document
// nor a base64 image is copied on its way to the model.

struct DecodedMedia;
class Document;

/// A text, an image or a video in a message. Media comes as a URL, as pixels, or as a `uuid` alone.
/// A PDF or a multi-page TIFF counts as an image until the media loader has opened it.
struct Part {
  enum class Kind { kText, kImage, kVideo };

  Kind kind = Kind::kText;
  std::string_view content;  // The text, or the URL.
  std::string field;         // For media, its path in the request.
  const DecodedMedia* decoded = nullptr;
  std::string_view uuid;  // The caller's name for the media, if not empty.
  bool is_file = false;   // It was sent as a file, and not as an image or a video.
  /// The part as sent, if it came as a JSON object. Media settings may be written on it.
  const Json* source = nullptr;
  std::shared_ptr<const std::string> owned;  // What `content` refers to, if the part holds it.
  std::shared_ptr<const Document> document;  // Instead of a URL: a file that the caller has opened,
  int page = 0;                              // and the one page of it that is meant.
  bool may_be_cut =
      false;  // It is text that truncation may shorten: see chat/pooling/truncation.h.
  bool is_restated = false;  // It stands for a sent part, which has counted against the limits.

  bool has_only_uuid() const { return !uuid.empty() && content.empty() && !decoded; }
};

/// A tool call that the assistant made earlier in the conversation.
struct PastCall {
  std::optional<std::string_view> id;
  std::string_view name;
  Field arguments;  // An object, JSON text, or absent.
  /// The call and its `function` as sent in chat's format. Their other members reach the template.
  const Json* source = nullptr;
  const Json* function_source = nullptr;
  bool may_repeat_first = false;  // It is dropped if it equals its message's first call.
};

struct Message {
  std::string_view role;
  std::string field;  // Where the request has it.
  std::vector<Part> parts;
  std::optional<std::string_view> name;
  std::optional<std::string_view> reasoning;
  std::vector<PastCall> calls;
  std::optional<std::string_view> call_id;  // Of the call that a tool's result answers.
  /// The message as sent in chat's format. Its other members reach the template, in their order.
  const Json* source = nullptr;
  bool has_list = false;  // Its content came as a list of parts, and not as a string or null.

  /// The text parts, joined by newlines.
  std::string text() const;
};

/// Messages, and all else that shapes their prompt. A null pointer is a setting left out.
struct Conversation {
  std::vector<Message> messages;
  std::string field = "messages";             // Where the request has them.
  std::optional<bool> add_generation_prompt;  // Unset: true, unless the final message is continued.
  std::optional<bool> continue_final_message;
  std::string continue_field = "continue_final_message";
  std::optional<std::string_view> reasoning_effort;
  std::optional<bool> enable_thinking;  // `chat_template_kwargs` may overrule it.
  std::vector<Tool> tools;
  const Json* documents = nullptr;
  const Json* chat_template_kwargs = nullptr;
  const Json* mm_processor_kwargs = nullptr;
  const Json* media_io_kwargs = nullptr;
};

/// Throws RequestError, naming `field`, for no messages or for more than FOVEAL_MAX_MESSAGES.
void check_message_count(size_t count, const std::string& field);

/// Holds a conversation's parts and calls to FOVEAL_MAX_MESSAGES before they are read. Each method
/// counts the items of a list, ignores any other value, and throws RequestError past the limit.
class ConversationSize {
 public:
  void add_parts(const Field& list) { add(parts_, list, "parts"); }
  void add_calls(const Field& list) { add(calls_, list, "tool calls"); }

 private:
  static void add(size_t& count, const Field& list, std::string_view what);

  size_t parts_ = 0;
  size_t calls_ = 0;
};

/// Throws RequestError if a part of `kind` also has the text or the URL of another kind, which
/// would be lost.
void refuse_mixed_part(const Field& part, Part::Kind kind);

/// Reads a message's content: a string or a list of parts.
Message parse_content(const Field& content, std::string_view role, std::string field);

/// Reads a list of messages in OpenAI's format, with every spelling of a part that vLLM takes.
std::vector<Message> parse_messages(const Field& list);

}  // namespace foveal
