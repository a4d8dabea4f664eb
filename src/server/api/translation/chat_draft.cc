#include "server/api/translation/chat_draft.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

namespace foveal {
namespace {

/// The last three are here for the chat path to refuse.
constexpr std::string_view kSharedFields[] = {"model",
                                              "stream",
                                              "temperature",
                                              "top_p",
                                              "top_k",
                                              "min_p",
                                              "seed",
                                              "presence_penalty",
                                              "frequency_penalty",
                                              "repetition_penalty",
                                              "repetition_detection",
                                              "logit_bias",
                                              "allowed_token_ids",
                                              "bad_words",
                                              "min_tokens",
                                              "ignore_eos",
                                              "stop_token_ids",
                                              "include_stop_str_in_output",
                                              "skip_special_tokens",
                                              "structured_outputs",
                                              "thinking_token_budget",
                                              "include_reasoning",
                                              "chat_template_kwargs",
                                              "documents",
                                              "mm_processor_kwargs",
                                              "media_io_kwargs",
                                              "cache_salt",
                                              "priority",
                                              "request_id",
                                              "kv_transfer_params",
                                              "ec_transfer_params",
                                              "vllm_xargs"};

/// Some templates put nothing between parts, which would run two instructions together.
std::vector<Part> with_texts_joined(std::vector<Part> parts, ChatDraft& draft) {
  std::string text;
  for (const Part& part : parts) {
    if (part.kind == Part::Kind::kText)
      text.append(text.empty() ? "" : "\n\n").append(part.content);
  }
  std::erase_if(parts, [](const Part& part) { return part.kind == Part::Kind::kText; });
  parts.insert(parts.begin(), {.content = draft.keep(std::move(text))});
  return parts;
}

}  // namespace

ChatDraft::ChatDraft(Body& source) {
  storage_->source = source.json();
  storage_->chat = std::make_shared<Json>(Json::object());
  for (const std::string_view name : kSharedFields) copy(name, source[name]);
}

void ChatDraft::copy(std::string_view path, const Field& value) {
  if (value) place(path, value) = *value.json();
}

void ChatDraft::put(std::string_view path, std::string_view json, const Field& origin) {
  place(path, origin) = Json::parse(json);
}

Json& ChatDraft::place(std::string_view path, const Field& origin) {
  origins_->add(std::string(path), origin.path());
  std::string pointer = "/" + std::string(path);
  std::ranges::replace(pointer, '.', '/');
  return (*storage_->chat)[Json::json_pointer(pointer)];
}

void ChatDraft::add_tool(const Field& tool, const Field& parameters) {
  const std::string path = fmt::format("tools[{}].function", tool_count_++);
  origins_->add(path, tool.path());
  origins_->add(path + ".parameters", parameters.path());

  Json function = {{"name", tool["name"].text()}};
  if (const Field description = tool["description"]) function["description"] = description.text();
  if (parameters.object()) function["parameters"] = *parameters.json();
  if (const Field strict = tool["strict"]) function["strict"] = strict.boolean();
  for (const char* key : {"input_examples", "output_schema"}) {
    if (const Field member = tool[key]) function[key] = *member.json();
  }
  (*storage_->chat)["tools"].push_back({{"type", "function"}, {"function", std::move(function)}});
}

void ChatDraft::set_turns(std::vector<Turn> turns, const Field& origin) {
  turns_ = std::move(turns);
  origins_->add("messages", origin.path());
}

Part ChatDraft::borrow_media(Part::Kind kind, const Field& url, const Field& origin) {
  return {.kind = kind, .content = url.text(), .field = origin.path(), .source = origin.json()};
}

std::string_view ChatDraft::keep(std::string text) {
  return storage_->texts.emplace_back(std::move(text));
}

Body ChatDraft::finish() {
  Json messages = Json::array();
  for (Turn& turn : turns_) {
    std::erase_if(turn.parts, [](const Part& part) {
      return part.kind == Part::Kind::kText && part.content.empty();
    });
    if (turn.role == "system" && turn.parts.size() > 1) {
      turn.parts = with_texts_joined(std::move(turn.parts), *this);
    }
    messages.push_back(message_of(turn, fmt::format("messages[{}]", messages.size())));
  }
  (*storage_->chat)["messages"] = std::move(messages);
  return Body(storage_->chat);
}

Json ChatDraft::message_of(const Turn& turn, const std::string& path) {
  origins_->add(path, turn.origin);
  Json message = {{"role", turn.role}};
  if (turn.role == "tool") message["tool_call_id"] = turn.answered_call;
  if (!turn.reasoning.empty()) message["reasoning"] = turn.reasoning;
  for (const Turn::Call& call : turn.calls) {
    Json& calls = message["tool_calls"];
    origins_->add(fmt::format("{}.tool_calls[{}].function.arguments", path, calls.size()),
                  call.arguments.path());
    Json function = {{"name", call.name.text()}};
    function["arguments"] = call.arguments ? *call.arguments.json() : Json::object();
    calls.push_back({{"id", call.id}, {"type", "function"}, {"function", std::move(function)}});
  }

  // Last, since a growing object copies its members.
  if (turn.parts.empty() || (turn.parts.size() == 1 && turn.parts[0].kind == Part::Kind::kText)) {
    message["content"] = turn.parts.empty() ? std::string_view() : turn.parts[0].content;
    return message;
  }
  Json& content = message["content"] = Json::array();
  for (const Part& part : turn.parts) {
    if (part.kind == Part::Kind::kText) {
      content.push_back(part.content);
      continue;
    }
    origins_->add(fmt::format("{}.content[{}]", path, content.size()), part.field);
    const char* type = part.kind == Part::Kind::kImage ? "image_url" : "video_url";
    content.push_back({{"type", type}, {type, "data:"}});
    media_.push_back(part);
  }
  return message;
}

void ChatDraft::bind_media(PromptRequest& request) const {
  size_t bound = 0;
  for (Message& message : request.conversation->messages) {
    for (Part& part : message.parts) {
      if (part.kind == Part::Kind::kText) continue;
      const Part& sent = media_.at(bound++);
      part.content = sent.content;
      part.source = sent.source;
    }
  }
  FOVEAL_CHECK(bound == media_.size());
  using Both = std::pair<std::shared_ptr<const void>, std::shared_ptr<const void>>;
  request.storage = std::make_shared<Both>(std::move(request.storage), storage_);
}

std::string ascii_json_of(const Field& value) {
  return value ? value.json()->dump(-1, ' ', true) : "null";
}

}  // namespace foveal
