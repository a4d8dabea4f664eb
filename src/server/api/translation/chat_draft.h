#pragma once

#include <deque>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "chat/request/request.h"
#include "server/api/body.h"
#include "server/api/errors.h"

namespace foveal {

/// One chat message in the making. It refers to the caller's body.
struct Turn {
  struct Call {
    std::string_view id;
    Field name;
    Field arguments;  // An object, or JSON text.
  };

  std::string_view role;
  std::string origin;  // Where the caller's request has it.
  std::vector<Part> parts;
  std::string reasoning;
  std::vector<Call> calls;
  std::string_view answered_call;  // Of a tool's result.
};

/// A chat request put together from a request in another protocol. It remembers where each value
/// came from, so that the chat path's errors can name the caller's own fields.
class ChatDraft {
 public:
  /// Takes over the fields that every protocol spells as chat does.
  explicit ChatDraft(Body& source);

  /// Sets a field of the chat request, such as "response_format.type", unless `value` is absent.
  void copy(std::string_view path, const Field& value);
  /// The same for a value written as JSON, which `origin` led to.
  void put(std::string_view path, std::string_view json, const Field& origin);

  /// `tool` has `name`, and perhaps `description`, `strict`, `input_examples` and `output_schema`.
  void add_tool(const Field& tool, const Field& parameters);
  bool has_tools() const { return tool_count_ > 0; }

  /// `origin` is the caller's list of messages.
  void set_turns(std::vector<Turn> turns, const Field& origin);

  /// Parts for turns. A URL that the source holds is not copied; text made for the draft is kept.
  static Part borrow_media(Part::Kind kind, const Field& url, const Field& origin);
  std::string_view keep(std::string text);

  /// The chat request, with a stand-in for each URL. Call it once.
  Body finish();

  /// Points the media of `request`, read from the finished body, at the real URLs and at the
  /// caller's own parts.
  void bind_media(PromptRequest& request) const;

  const std::shared_ptr<FieldOrigins>& origins() const { return origins_; }

 private:
  struct Storage {
    std::shared_ptr<const void> source;
    std::shared_ptr<Json> chat;
    std::deque<std::string> texts;
  };

  Json& place(std::string_view path, const Field& origin);
  Json message_of(const Turn& turn, const std::string& path);

  std::shared_ptr<Storage> storage_ = std::make_shared<Storage>();
  std::shared_ptr<FieldOrigins> origins_ = std::make_shared<FieldOrigins>();
  std::vector<Turn> turns_;
  std::vector<Part> media_;  // In the order of the finished messages.
  size_t tool_count_ = 0;
};

/// A value as compact JSON in ASCII; "null" if it is absent.
std::string ascii_json_of(const Field& value);

}  // namespace foveal
