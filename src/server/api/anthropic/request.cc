#include <algorithm>
#include <utility>

#include "chat/output/parsers/parser_names.h"
#include "chat/request/file_part.h"
#include "server/api/anthropic/anthropic.h"
#include "server/api/anthropic/tools.h"
#include "server/api/blocks/block_messages.h"
#include "server/api/structure_fields.h"

namespace foveal {
namespace {

/// Claude Code opens its system prompt with a line that starts so. It changes with every request,
/// which would defeat the prefix cache.
constexpr std::string_view kBillingHeader = "x-anthropic-billing-header";

/// Gathers `system` and `messages` into the messages of a request's conversation.
class AnthropicHistory {
 public:
  explicit AnthropicHistory(PromptRequest& request) : request_(&request) {}

  void add_system(const Field& content) {
    std::string text;
    const auto append = [&](std::string_view piece) {
      if (piece.starts_with(kBillingHeader)) {
        piece.remove_prefix(std::min(piece.find('\n'), piece.size() - 1) + 1);
      }
      text += piece;
    };
    for_each_block(content, append, [&](const Field& block, std::string_view type) {
      if (changes_tools(type)) return tool_changes_.push_back(block);
      if (type != "text") throw misplaced(block, "a system prompt", "text");
      append(block["text"].text());
    });
    if (text.empty()) return;
    turns_.push_back({.role = "system",
                      .field = content.path(),
                      .parts = {{.content = request_->keep(std::move(text))}}});
  }

  void add_message(const Field& message) {
    if (!message.is_object()) throw message.mismatch("an object");
    const std::string_view role = message["role"].one_of({"user", "assistant", "system"});
    if (role == "system") return add_system(message["content"]);
    role == "user" ? add_user(message) : add_assistant(message);
  }

  std::vector<Message> take() { return std::move(turns_); }
  const std::vector<Field>& tool_changes() const { return tool_changes_; }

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

  static auto text_adder(Message& turn) {
    return [&turn](std::string_view text) { turn.parts.push_back({.content = text}); };
  }

  static RequestError misplaced(const Field& block, std::string_view place,
                                std::string_view types) {
    return bad_value(block["type"].path(), "foveal does not support {} blocks in {}; use {}",
                     quote(block["type"].text()), place, types);
  }

  /// Each tool result is a message of its own, and goes before the rest of what the user says.
  void add_user(const Field& message) {
    Message turn{.role = "user", .field = message.path()};
    const size_t earlier_turns = turns_.size();
    for_each_block(
        message["content"], text_adder(turn), [&](const Field& block, std::string_view type) {
          if (type == "tool_result") return add_tool_result(block);
          if (add_content(turn, block, type)) return;
          throw misplaced(block, "a user's message", "text, image, document or tool_result");
        });
    if (!turn.parts.empty() || turns_.size() == earlier_turns) turns_.push_back(std::move(turn));
  }

  void add_tool_result(const Field& result) {
    Message turn{.role = "tool", .field = result.path(), .call_id = result["tool_use_id"].text()};
    if (const Field content = result["content"]) {
      for_each_block(content, text_adder(turn), [&](const Field& block, std::string_view type) {
        if (!add_content(turn, block, type))
          throw misplaced(block, "a result", "text, image or document");
      });
    }
    if (result["is_error"].boolean_or(false)) mark_as_error(turn.parts);
    turns_.push_back(std::move(turn));
  }

  /// Chat templates have no flag for a tool that failed, so the result's text says so.
  void mark_as_error(std::vector<Part>& parts) {
    if (parts.empty() || parts[0].kind != Part::Kind::kText) parts.emplace(parts.begin());
    parts[0].content = request_->keep(fmt::format("Error: {}", parts[0].content));
  }

  void add_assistant(const Field& message) {
    Message turn{.role = "assistant", .field = message.path()};
    std::string reasoning;
    for_each_block(
        message["content"], text_adder(turn), [&](const Field& block, std::string_view type) {
          if (type == "thinking") {
            reasoning += block["thinking"].text();
          } else if (type == "tool_use") {
            turn.calls.push_back({block["id"].text(), block["name"].text(), block["input"]});
          } else if (type != "redacted_thinking" && !add_content(turn, block, type)) {
            throw misplaced(block, "an assistant's message", "text, thinking or tool_use");
          }
        });
    if (!reasoning.empty()) turn.reasoning = request_->keep(std::move(reasoning));
    turns_.push_back(std::move(turn));
  }

  /// Returns false for a block that is not text, an image or a document.
  bool add_content(Message& turn, const Field& block, std::string_view type) {
    if (type == "text") {
      turn.parts.push_back({.content = block["text"].text(), .source = block.json()});
    } else if (type == "compaction") {  // A summary of earlier turns; null if making it failed.
      turn.parts.push_back({.content = block["content"].optional_text().value_or("")});
    } else if (type == "tool_reference") {  // The prompt already describes every tool.
      turn.parts.push_back({.content = block["tool_name"].text()});
    } else if (type == "image") {
      turn.parts.push_back(read_image(block));
    } else if (type == "document") {
      add_document(turn, block);
    } else {
      return false;
    }
    return true;
  }

  /// A document's title and context are meant for the model, and go before it.
  void add_document(Message& turn, const Field& block) {
    if (const Field cites = block["citations"]["enabled"]; cites.boolean_or(false)) {
      throw not_supported(cites.path(), "citations");
    }
    for (const char* key : {"title", "context"}) {
      if (const Field text = block[key]) turn.parts.push_back({.content = text.text()});
    }
    const Field source = block["source"];
    if (!source.is_object()) throw source.mismatch("an object");
    if (const Field id = source["file_id"]) {
      throw bad_value(id.path(), "foveal stores no files; use a source of type base64 or url");
    }
    const std::string_view type = source["type"].one_of({"base64", "url", "text", "content"});
    if (type == "text") return turn.parts.push_back({.content = source["data"].text()});
    if (type != "content") {
      return turn.parts.push_back(file_part(block, source[type == "url" ? "url" : "data"],
                                            source["media_type"].optional_text().value_or("")));
    }
    for_each_block(source["content"], text_adder(turn), [&](const Field& inner, auto inner_type) {
      if (inner_type == "document" || !add_content(turn, inner, inner_type)) {
        throw misplaced(inner, "a document", "text or image");
      }
    });
  }

  Part read_image(const Field& block) {
    refuse_mixed_part(block, Part::Kind::kImage);
    const Field source = block["source"];
    if (!source.is_object()) throw source.mismatch("an object");
    if (const Field type = source["type"]; type && type.one_of({"base64", "url"}) == "url") {
      return media_block(Part::Kind::kImage, source["url"].text(), block);
    }
    // The decoder is chosen by content, so `media_type` is not needed.
    std::string url = "data:image/*;base64,";
    url += source["data"].text();
    return media_block(Part::Kind::kImage, request_->keep(std::move(url)), block);
  }

  PromptRequest* request_;
  ConversationSize size_;
  std::vector<Message> turns_;
  std::vector<Field> tool_changes_;
};

void read_anthropic_messages(Body& body, PromptRequest& request) {
  AnthropicHistory history(request);
  if (const Field system = body["system"]) history.add_system(system);
  const Field messages = body["messages"];
  check_message_count(messages.size(), messages.path());
  for (size_t i = 0; i < messages.size(); ++i) history.add_message(messages.item(i));

  Conversation& conversation = request.conversation.emplace();
  conversation.tools = read_anthropic_tools(body["tools"], history.tool_changes(), request);
  std::vector<Message>& turns = conversation.messages = history.take();
  // Text that the assistant has begun is continued.
  if (!turns.empty() && turns.back().role == "assistant" && turns.back().calls.empty()) {
    const std::vector<Part>& begun = turns.back().parts;
    if (begun.empty() || begun.back().content.empty()) {
      if (begun.size() <= 1) turns.pop_back();
    } else {
      conversation.continue_final_message = true;
      conversation.continue_field = turns.back().field;
    }
  }
  finish_block_messages(request);
}

ToolChoice read_anthropic_choice(const Field& choice, const Conversation& conversation) {
  using enum ToolChoice::Mode;
  if (!choice) return {.mode = read_tool_mode(choice, conversation)};
  const Field type = choice["type"];
  const std::string_view name = type.one_of({"auto", "any", "tool", "none"});
  const bool parallel = !choice["disable_parallel_tool_use"].boolean_or(false);
  if (name == "any") return {.mode = kRequired, .parallel = parallel};
  if (name == "tool") return {kNamed, std::string(choice["name"].text()), parallel};
  return {.mode = read_tool_mode(type, conversation), .parallel = parallel, .field = type.path()};
}

void read_anthropic_thinking(Body& body, const ServerSettings& server, Conversation& conversation) {
  const Field effort = body["output_config"]["effort"];
  const Field thinking = body["thinking"];
  const std::string_view type =
      thinking ? thinking["type"].one_of({"enabled", "adaptive", "disabled", "between_tools"})
               : "adaptive";
  if (type == "disabled" || type == "between_tools") {
    conversation.reasoning_effort = "none";
    conversation.enable_thinking = false;
    return;
  }
  read_reasoning_effort(effort, server, conversation);
  if (type == "enabled") {
    thinking["budget_tokens"].integer();
    conversation.enable_thinking = true;
  }
}

std::optional<ConstraintField> read_anthropic_format(Body& body) {
  const Field older = body["output_format"];
  const Field format = older ? older : body["output_config"]["format"];
  if (!format) return std::nullopt;
  if (const Field type = format["type"]) type.one_of({"json_schema"});
  if (!format["schema"].is_object()) throw format["schema"].mismatch("an object");
  return ConstraintField{GrammarSpec::Kind::kJsonSchema, format["schema"]};
}

}  // namespace

InferenceRequest read_anthropic_prompt(Body& body, const ServerSettings& server) {
  constexpr Unsupported kServerTools[] = {{"container", "[]", "tools that the server runs"},
                                          {"mcp_servers", "[]", "tools that the server runs"}};
  body.refuse_unsupported(kServerTools);
  InferenceRequest request = begin_request(body, server);
  refuse_chat_fields(body);
  read_anthropic_messages(body, request.prompts);
  Conversation& conversation = *request.prompts.conversation;
  request.params.tool_choice = read_anthropic_choice(body["tool_choice"], conversation);
  read_anthropic_thinking(body, server, conversation);
  read_conversation_fields(body, server, request);
  return request;
}

InferenceRequest read_anthropic_request(Body& body, const ServerSettings& server) {
  InferenceRequest request = read_anthropic_prompt(body, server);
  body["max_tokens"].integer();  // Required.
  body["metadata"].object();
  read_generation_fields(body, body["stop_sequences"], server, request);
  read_max_tokens(body["max_tokens"], 1, request.params);
  // Agents ask for tens of thousands of tokens in every turn, so the limit shrinks to fit.
  request.params.default_max_tokens = std::exchange(request.params.max_tokens, std::nullopt);
  // They also ask any model to think. One that cannot has no use for a budget.
  const OutputOptions& output = server.chat->output;
  const bool has_tags = !output.reasoning_parser.empty() || output.reasoning_end_str;
  if (const Field thinking = body["thinking"];
      thinking["type"].equals(R"("enabled")") && (has_tags || is_known_to_reason(*server.model))) {
    read_thinking_budget(thinking["budget_tokens"], request.params);
  }
  read_structured_outputs(body, read_anthropic_format(body), request.params);
  read_include_reasoning(body, server, request);
  return request;
}

}  // namespace foveal
