#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "chat/request/file_part.h"
#include "server/api/blocks/block_messages.h"
#include "server/api/json_writer.h"
#include "server/api/responses/responses.h"
#include "server/api/responses/tools.h"
#include "server/api/structure_fields.h"

namespace foveal {
namespace {

/// Gathers `instructions` and `input` into messages. A reply's items, which are its reasoning,
/// text and calls, become one message again.
class ResponsesHistory {
 public:
  /// Some items declare tools, which go to `tools`.
  ResponsesHistory(PromptRequest& request, ResponsesTools& tools)
      : request_(&request), tools_(&tools) {}

  void add_text(std::string_view role, const Field& text) {
    turns_.push_back({.role = role, .field = text.path(), .parts = {{.content = text.text()}}});
  }

  void add_item(const Field& item) {
    if (!item.is_object()) throw item.mismatch("an object");
    const std::string_view type = item["type"].optional_text().value_or("message");
    if (type == "message" && !is_item_reference(item)) return add_message(item);
    if (type == "reasoning") return add_reasoning(item);
    if (type == "agent_message") return add_content(begin("user", item), item["content"]);
    if (type == "function_call")
      return add_call(item, tools_->function_name(item), item["arguments"]);
    if (type == "custom_tool_call") {
      const Json& arguments = request_->keep(custom_tool_arguments(item["input"].text()));
      return add_call(item, tools_->function_name(item), Field(arguments, item["input"].path()));
    }
    if (type == "tool_search_call") {
      return add_call(item, ResponsesTools::kSearchName, item["arguments"]);
    }
    if (type == "function_call_output" || type == "custom_tool_call_output") {
      return add_content(begin_result(item), item["output"]);
    }
    if (type == "tool_search_output") return add_found_tools(item);
    if (type == "additional_tools") return void(tools_->add(item["tools"]));
    if (type == "compaction") {
      throw bad_value(item.path(),
                      "is a summary that another server has encrypted; send it as a message");
    }
    if (is_item_reference(item)) {  // The server has replaced its own, but run-batch has no store.
      throw bad_value(item.path(), "refers to an item, but none is stored; send the item itself");
    }
    throw not_supported(item.path(), "an item of type " + quote(type));
  }

  std::vector<Message> take() { return std::move(turns_); }

 private:
  bool assistant_is_speaking() const {
    return !turns_.empty() && turns_.back().role == "assistant";
  }

  Message& begin(std::string_view role, const Field& item) {
    return turns_.emplace_back(Message{.role = role, .field = item.path()});
  }

  void add_message(const Field& item) {
    const std::string_view role = item["role"].one_of({"user", "assistant", "system", "developer"});
    // Text after a call still belongs with it, or the call would be parted from its result.
    const bool joins = role == "assistant" && assistant_is_speaking() &&
                       (turns_.back().parts.empty() || !turns_.back().calls.empty());
    add_content(joins ? turns_.back() : begin(role, item), item["content"]);
  }

  void add_reasoning(const Field& item) {
    const Field content = item["content"];
    const Field parts = content && content.size() > 0 ? content : item["summary"];
    std::string text;
    for (size_t i = 0; parts && i < parts.size(); ++i) text += parts.item(i)["text"].text();
    if (text.empty()) return;  // Only the server that made `encrypted_content` can read it.
    const bool joins = assistant_is_speaking() && !turns_.back().reasoning;
    (joins ? turns_.back() : begin("assistant", item)).reasoning = request_->keep(std::move(text));
  }

  void add_call(const Field& item, std::string_view name, const Field& arguments) {
    Message& turn = assistant_is_speaking() ? turns_.back() : begin("assistant", item);
    turn.calls.push_back({call_id_of(item), name, arguments});
  }

  Message& begin_result(const Field& item) {
    Message& turn = begin("tool", item);
    turn.call_id = call_id_of(item);
    return turn;
  }

  /// A search that a server ran has no id.
  static std::optional<std::string_view> call_id_of(const Field& item) {
    const Field id = item["call_id"];
    return item["type"].text().starts_with("tool_search") ? id.optional_text() : id.text();
  }

  /// The prompt describes the tools that were found among the others, so the result only names
  /// them.
  void add_found_tools(const Field& item) {
    const std::vector<std::string_view> names = tools_->add(item["tools"]);
    std::string text = fmt::format("Found {} tools: {}", names.size(), fmt::join(names, ", "));
    begin_result(item).parts.push_back({.content = request_->keep(std::move(text))});
  }

  void add_content(Message& turn, const Field& content) {
    if (content.is_text()) return turn.parts.push_back({.content = content.text()});
    if (!content.is_list()) throw content.mismatch("a string or a list of parts");
    size_.add_parts(content);
    for (size_t i = 0; i < content.size(); ++i) turn.parts.push_back(read_part(content.item(i)));
  }

  /// Chat's spellings are taken too, since this protocol has none for video.
  static Part read_part(const Field& part) {
    if (part.is_text()) return {.content = part.text()};
    const std::string_view type = part["type"].text();
    if (type == "input_text" || type == "output_text" || type == "text") {
      refuse_mixed_part(part, Part::Kind::kText);
      return {.content = part["text"].text(), .source = part.json()};
    }
    // Codex writes one agent's message to another here, as plain text unless the server is
    // OpenAI's.
    if (type == "encrypted_content") return {.content = part[type].text()};
    if (type == "refusal") return {.content = part["refusal"].text()};
    if (type == "input_file" || type == "file") return read_file_part(part);
    const bool is_video = type == "video_url";
    if (!is_video && type != "input_image" && type != "image_url") {
      throw bad_value(part["type"].path(),
                      "foveal does not support a part of type {}; use input_text, input_image, "
                      "input_file or video_url",
                      quote(type));
    }
    const Field media = part[is_video ? "video_url" : "image_url"];
    if (!media && part["file_id"]) {
      throw bad_value(part["file_id"].path(), "foveal stores no files; send image_url instead");
    }
    const Part::Kind kind = is_video ? Part::Kind::kVideo : Part::Kind::kImage;
    refuse_mixed_part(part, kind);
    return media_block(kind, (media.is_object() ? media["url"] : media).text(), part);
  }

  PromptRequest* request_;
  ResponsesTools* tools_;
  ConversationSize size_;
  std::vector<Message> turns_;
};

void refuse_stored_state(Body& body) {
  if (body["conversation"]) {
    throw bad_value("conversation", "foveal stores no conversations; send all of it in input");
  }
  if (body["prompt"]) throw not_supported("prompt", "stored prompt templates");
  if (body["previous_input_messages"]) {
    throw not_supported("previous_input_messages", "messages in the Harmony format");
  }
  if (body["enable_response_messages"].boolean_or(false)) {
    throw not_supported("enable_response_messages", "returning raw messages");
  }
}

void read_responses_input(Body& body, const StoredItems& stored, PromptRequest& request,
                          ResponsesTools& tools) {
  Conversation& conversation = request.conversation.emplace();
  ResponsesHistory history(request, tools);
  if (const Field instructions = body["instructions"];
      instructions && !instructions.text().empty()) {
    history.add_text("system", instructions);
  }
  if (stored.earlier) {
    const Field items(*stored.earlier, "previous_response_id");
    check_message_count(items.size(), items.path());
    for (size_t i = 0; i < items.size(); ++i) history.add_item(items.item(i));
  }
  const Field input = stored.input ? Field(*stored.input, "input") : body["input"];
  if (input.is_text()) {
    history.add_text("user", input);
  } else {
    if (!input.is_list()) throw input.mismatch("a string or a list of items");
    if (input.size() == 0) throw bad_value(input.path(), "must hold at least one item");
    check_message_count(input.size(), input.path());
    for (size_t i = 0; i < input.size(); ++i) history.add_item(input.item(i));

    const Field last = input.item(input.size() - 1);
    const Field status = last["status"];
    if (last["role"].equals(R"("assistant")") &&
        (status.equals(R"("incomplete")") || status.equals(R"("in_progress")"))) {
      conversation.continue_final_message = true;
      conversation.continue_field = status.path();
    }
  }
  conversation.messages = history.take();
  conversation.field = input.path();
  finish_block_messages(request);

  const Field truncation = body["truncation"];
  if (truncation && truncation.one_of({"auto", "disabled"}) == "auto") {
    request.truncate_prompt_tokens = PromptRequest::kToFit;
    request.truncate_field = truncation.path();
  }
}

void read_responses_choice(Body& body, const ResponsesTools& tools, InferenceRequest& request) {
  const Conversation& conversation = *request.prompts.conversation;
  ToolChoice& choice = request.params.tool_choice;
  choice.parallel = body["parallel_tool_calls"].boolean_or(true);
  const Field field = body["tool_choice"];
  if (!field.is_object()) {
    choice.mode = read_tool_mode(field, conversation);
    return;
  }
  if (const std::string_view type = field["type"].text(); type != "function" && type != "custom") {
    throw not_supported(field.path(), "a choice of type " + quote(type));
  }
  choice.mode = ToolChoice::Mode::kNamed;
  choice.name = tools.function_name(field);
  // A choice may leave out the namespace of a tool whose name is unique.
  const auto& declared = request.reply.declared_tools;
  const auto is_meant = [&](const auto& tool) { return tool.second.name == choice.name; };
  if (!declared.contains(choice.name) && std::ranges::count_if(declared, is_meant) == 1) {
    choice.name = std::ranges::find_if(declared, is_meant)->first;
  }
}

std::optional<ConstraintField> read_responses_format(const Field& format) {
  if (!format) return std::nullopt;
  const std::string_view type = format["type"].one_of({"text", "json_object", "json_schema"});
  if (type == "text") return std::nullopt;
  if (type == "json_object") return ConstraintField{GrammarSpec::Kind::kJsonObject, format};
  if (!format["schema"].is_object()) throw format["schema"].mismatch("an object");
  return ConstraintField{GrammarSpec::Kind::kJsonSchema, format["schema"]};
}

/// Logprobs are the only thing that `include` can add: its other values belong to items that foveal
/// never produces.
void read_responses_logprobs(Body& body, GenerationParams& params) {
  const Field include = body["include"];
  const int top = body["top_logprobs"].at_least(-1).value_or(0);
  bool wanted = top != 0;
  for (size_t i = 0; include && i < include.size(); ++i) {
    wanted |= include.item(i).text() == "message.output_text.logprobs";
  }
  if (wanted) params.sampling.logprobs = top;
  params.names.logprobs = "top_logprobs";
}

}  // namespace

bool is_item_reference(const Field& item) {
  if (!item.is_object()) return false;
  return item["type"] ? item["type"].equals(R"("item_reference")") : !item["role"] && item["id"];
}

InferenceRequest read_responses_request(Body& body, const ServerSettings& server,
                                        const StoredItems& stored) {
  refuse_stored_state(body);
  InferenceRequest request = begin_request(body, server);
  refuse_chat_fields(body);
  request.params.request_type = "responses";
  request.prompts.storage.push_back(stored.earlier);
  request.prompts.storage.push_back(stored.input);
  ResponsesTools tools(request.prompts);
  tools.add(body["tools"]);
  read_responses_input(body, stored, request.prompts, tools);
  Conversation& conversation = *request.prompts.conversation;
  read_reasoning_effort(body["reasoning"]["effort"], server, conversation);
  read_generation_fields(body, body["stop"], server, request);
  tools.finish(request);
  read_responses_choice(body, tools, request);
  read_conversation_fields(body, server, request);
  read_max_tokens(body["max_output_tokens"], 1, request.params);
  read_structured_outputs(body, read_responses_format(body["text"]["format"]), request.params);
  read_responses_logprobs(body, request.params);
  read_include_reasoning(body, server, request);
  body["metadata"].object();
  return request;
}

std::string repeated_settings(Body& body, const SamplingParams& sampling) {
  // The fields to repeat, each with its default as JSON.
  constexpr std::pair<std::string_view, std::string_view> kRepeated[] = {
      {"instructions", "null"},
      {"max_output_tokens", "null"},
      {"max_tool_calls", "null"},
      {"metadata", "{}"},
      {"parallel_tool_calls", "true"},
      {"previous_response_id", "null"},
      {"prompt_cache_key", "null"},
      {"reasoning", "null"},
      {"safety_identifier", "null"},
      {"service_tier", R"("auto")"},
      {"text", R"({"format":{"type":"text"}})"},
      {"tool_choice", R"("auto")"},
      {"tools", "[]"},
      {"top_logprobs", "0"},
      {"truncation", R"("disabled")"},
      {"user", "null"}};
  std::string out;
  JsonWriter json(out);
  for (const auto& [name, fallback] : kRepeated) {
    const Field given = body[name];
    json.key(name).raw(given ? given.json()->dump(-1, ' ', /*ensure_ascii=*/true) : fallback);
  }
  json.key("temperature").number(sampling.temperature).key("top_p").number(sampling.top_p);
  json.key("presence_penalty").number(sampling.presence_penalty);
  json.key("frequency_penalty").number(sampling.frequency_penalty);
  return out;
}

}  // namespace foveal
