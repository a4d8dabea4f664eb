#include <algorithm>
#include <utility>

#include "chat/output/parsers/tools.h"
#include "server/api/anthropic/anthropic.h"

namespace foveal {
namespace {

/// Claude Code opens its system prompt with a line that starts so. It changes with every request,
/// which would defeat the prefix cache.
constexpr std::string_view kBillingHeader = "x-anthropic-billing-header";

/// Turns `system` and `messages` into chat messages.
class AnthropicHistory {
 public:
  explicit AnthropicHistory(ChatDraft& draft) : draft_(&draft) {}

  void add_system(const Field& content) {
    std::string text;
    const auto append = [&](std::string_view piece) {
      if (piece.starts_with(kBillingHeader)) {
        piece.remove_prefix(std::min(piece.find('\n'), piece.size() - 1) + 1);
      }
      text += piece;
    };
    for_each_block(content, append, [&](const Field& block, std::string_view type) {
      if (type != "text") throw misplaced(block, "a system prompt", "text");
      append(block["text"].text());
    });
    if (text.empty()) return;
    turns_.push_back({.role = "system",
                      .origin = content.path(),
                      .parts = {{.content = draft_->keep(std::move(text))}}});
  }

  void add_message(const Field& message) {
    if (!message.is_object()) throw message.mismatch("an object");
    const std::string_view role = message["role"].one_of({"user", "assistant", "system"});
    if (role == "system") return add_system(message["content"]);
    role == "user" ? add_user(message) : add_assistant(message);
  }

  std::vector<Turn> take() { return std::move(turns_); }

 private:
  template <class OnText, class OnBlock>
  void for_each_block(const Field& content, const OnText& on_text, const OnBlock& on_block) {
    if (content.is_text()) return on_text(content.text());
    if (!content.is_list()) throw content.mismatch("a string or a list of blocks");
    size_.add_parts(content);
    for (size_t i = 0; i < content.size(); ++i) {
      const Field block = content.item(i);
      if (!block.is_object()) throw block.mismatch("an object");
      on_block(block, block["type"].text());
    }
  }

  static auto text_adder(Turn& turn) {
    return [&turn](std::string_view text) { turn.parts.push_back({.content = text}); };
  }

  static RequestError misplaced(const Field& block, std::string_view place,
                                std::string_view types) {
    return bad_value(block["type"].path(), "foveal does not support {} blocks in {}; use {}",
                     quote(block["type"].text()), place, types);
  }

  /// Each tool result is a message of its own, and goes before the rest of what the user says.
  void add_user(const Field& message) {
    Turn turn{.role = "user", .origin = message.path()};
    const size_t earlier_turns = turns_.size();
    for_each_block(message["content"], text_adder(turn),
                   [&](const Field& block, std::string_view type) {
                     if (type == "tool_result") return add_tool_result(block);
                     if (add_content(turn, block, type)) return;
                     throw misplaced(block, "a user's message", "text, image or tool_result");
                   });
    if (!turn.parts.empty() || turns_.size() == earlier_turns) turns_.push_back(std::move(turn));
  }

  void add_tool_result(const Field& result) {
    Turn turn{
        .role = "tool", .origin = result.path(), .answered_call = result["tool_use_id"].text()};
    if (const Field content = result["content"]) {
      for_each_block(content, text_adder(turn), [&](const Field& block, std::string_view type) {
        if (!add_content(turn, block, type)) throw misplaced(block, "a result", "text or image");
      });
    }
    if (result["is_error"].boolean_or(false)) mark_as_error(turn.parts);
    turns_.push_back(std::move(turn));
  }

  /// Chat has no flag for a tool that failed, so its result says so.
  void mark_as_error(std::vector<Part>& parts) {
    if (parts.empty() || parts[0].kind != Part::Kind::kText) parts.emplace(parts.begin());
    parts[0].content = draft_->keep(fmt::format("Error: {}", parts[0].content));
  }

  void add_assistant(const Field& message) {
    Turn turn{.role = "assistant", .origin = message.path()};
    for_each_block(
        message["content"], text_adder(turn), [&](const Field& block, std::string_view type) {
          if (type == "thinking") {
            turn.reasoning += block["thinking"].text();
          } else if (type == "tool_use") {
            block["input"].object();
            turn.calls.push_back({block["id"].text(), block["name"], block["input"]});
          } else if (type != "redacted_thinking" && !add_content(turn, block, type)) {
            throw misplaced(block, "an assistant's message", "text, thinking or tool_use");
          }
        });
    turns_.push_back(std::move(turn));
  }

  /// Returns false for a block that is neither text nor an image.
  bool add_content(Turn& turn, const Field& block, std::string_view type) {
    if (type == "text") {
      turn.parts.push_back({.content = block["text"].text()});
    } else if (type == "tool_reference") {  // The prompt already describes every tool.
      turn.parts.push_back({.content = block["tool_name"].text()});
    } else if (type == "image") {
      turn.parts.push_back(read_image(block));
    } else {
      return false;
    }
    return true;
  }

  Part read_image(const Field& block) {
    refuse_mixed_part(block, Part::Kind::kImage);
    const Field source = block["source"];
    if (!source.is_object()) throw source.mismatch("an object");
    if (const Field type = source["type"]; type && type.one_of({"base64", "url"}) == "url") {
      return ChatDraft::borrow_media(Part::Kind::kImage, source["url"], block);
    }
    // The decoder is chosen by content, so `media_type` is not needed.
    std::string url = "data:image/*;base64,";
    url += source["data"].text();
    return {.kind = Part::Kind::kImage,
            .content = draft_->keep(std::move(url)),
            .field = block.path(),
            .source = block.json()};
  }

  ChatDraft* draft_;
  ConversationSize size_;
  std::vector<Turn> turns_;
};

void read_anthropic_messages(Body& body, ChatDraft& draft) {
  AnthropicHistory history(draft);
  if (const Field system = body["system"]) history.add_system(system);
  const Field messages = body["messages"];
  if (messages.size() == 0) throw bad_value(messages.path(), "must hold at least one message");
  ConversationSize().add_messages(messages);
  for (size_t i = 0; i < messages.size(); ++i) history.add_message(messages.item(i));

  std::vector<Turn> turns = history.take();
  // Text that the assistant has begun is continued.
  if (!turns.empty() && turns.back().role == "assistant" && turns.back().calls.empty()) {
    const std::vector<Part>& begun = turns.back().parts;
    if (begun.empty() || begun.back().content.empty()) {
      if (begun.size() <= 1) turns.pop_back();
    } else {
      draft.put("continue_final_message", "true", messages.item(messages.size() - 1));
    }
  }
  draft.set_turns(std::move(turns), messages);
}

void read_anthropic_tools(Body& body, ChatDraft& draft) {
  const Field tools = body["tools"];
  check_tool_count(tools);
  for (size_t i = 0; tools && i < tools.size(); ++i) {
    const Field tool = tools.item(i);
    if (const Field type = tool["type"]; type && type.text() != "custom") {
      throw not_supported(tool.path(), "a tool of type " + quote(type.text()));
    }
    const Field schema = tool["input_schema"];
    if (!schema.is_object()) throw schema.mismatch("an object");
    draft.add_tool(tool, schema);
  }

  const Field choice = body["tool_choice"];
  if (!choice) return;
  const std::string_view type = choice["type"].one_of({"auto", "any", "tool", "none"});
  if (type == "auto" || type == "none") {
    if (!draft.has_tools()) return;
    draft.copy("tool_choice", choice["type"]);
  } else if (type == "any") {
    draft.put("tool_choice", R"("required")", choice);
  } else {
    choice["name"].text();
    draft.put("tool_choice.type", R"("function")", choice["type"]);
    draft.copy("tool_choice.function.name", choice["name"]);
  }
  if (const Field serial = choice["disable_parallel_tool_use"]; serial.boolean_or(false)) {
    draft.put("parallel_tool_calls", "false", serial);
  }
}

void read_anthropic_thinking(Body& body, ChatDraft& draft) {
  draft.copy("reasoning_effort", body["output_config"]["effort"]);
  const Field thinking = body["thinking"];
  if (!thinking) return;
  const std::string_view type =
      thinking["type"].one_of({"enabled", "adaptive", "disabled", "between_tools"});
  if (type == "disabled" || type == "between_tools") {
    draft.put("reasoning_effort", R"("none")", thinking);
  } else if (type == "enabled") {
    thinking["budget_tokens"].integer();
    draft.copy("thinking_token_budget", thinking["budget_tokens"]);
    if (!body["chat_template_kwargs"]["enable_thinking"]) {
      draft.put("chat_template_kwargs.enable_thinking", "true", thinking);
    }
  }
}

void read_anthropic_format(Body& body, ChatDraft& draft) {
  const Field older = body["output_format"];
  const Field format = older ? older : body["output_config"]["format"];
  if (!format) return;
  if (const Field type = format["type"]) type.one_of({"json_schema"});
  if (!format["schema"].is_object()) throw format["schema"].mismatch("an object");
  draft.put("response_format", R"({"type":"json_schema","json_schema":{"name":"output"}})", format);
  draft.copy("response_format.json_schema.schema", format["schema"]);
}

}  // namespace

ChatDraft read_anthropic_prompt(Body& body) {
  for (const char* name : {"container", "mcp_servers"}) {
    const Field field = body[name];
    if (field && !field.equals("[]")) throw not_supported(name, "tools that the server runs");
  }
  ChatDraft draft(body);
  read_anthropic_messages(body, draft);
  read_anthropic_tools(body, draft);
  read_anthropic_thinking(body, draft);
  return draft;
}

ChatDraft read_anthropic_request(Body& body) {
  ChatDraft draft = read_anthropic_prompt(body);
  body["max_tokens"].integer();
  body["metadata"].object();
  draft.copy("max_tokens", body["max_tokens"]);
  draft.copy("stop", body["stop_sequences"]);
  read_anthropic_format(body, draft);
  return draft;
}

}  // namespace foveal
