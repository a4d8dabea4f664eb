#include "server/api/pooling/requests.h"

#include <algorithm>
#include <utility>

#include "base/limits.h"
#include "chat/pooling/truncation.h"

namespace foveal {
namespace {

constexpr Unsupported kUnsupportedInPooling[] = {
    {"stream", "false", "streaming embeddings or scores"},
    {"padding", R"("do_not_pad")", "padding a prompt"},
    {"chat_template", "null", "a template sent with a request"},
    {"tools", "[]", "tools in an embedding's prompt"},
    {"prompt_embeds", "null", "embeddings as a prompt"},
};

/// What all inputs of a body share, apart from their prompts.
class PoolingFields {
 public:
  PoolingFields(Body& body, const ServerSettings& server) : request_(begin_request(body, server)) {
    body.refuse_unsupported(kUnsupportedInPooling);
    auto& [prompts, params, reply] = request_;
    prompts.truncate_right = true;
    read_truncation(body, prompts);
    read_request_identity(body, server, request_);
    reply.return_token_ids = body["return_token_ids"].boolean_or(false);
    if (const Field priority = body["priority"]) params.sampling.priority = priority.wide_integer();
    body["user"];

    const Field kwargs = body["chat_template_kwargs"];
    settings_.chat_template_kwargs = kwargs.object();
    settings_.mm_processor_kwargs = body["mm_processor_kwargs"].object();
    settings_.media_io_kwargs = body["media_io_kwargs"].object();
    PoolingParams& pooling = params.pooling.emplace();
    pooling.add_special_tokens = body["add_special_tokens"].optional_boolean();
    // Older names come first, and are overruled.
    for (const Field& field : {body["normalize"], body["use_activation"]}) {
      if (field) pooling.use_activation = field.boolean();
    }
    for (const Field& field : {body["instruct"], body["instruction"], kwargs["instruction"]}) {
      if (field && !field.text().empty()) pooling.instruction = field.text();
    }
  }

  PoolingParams& pooling() { return *request_.params.pooling; }
  Conversation& settings() { return settings_; }

  InferenceRequest with(std::vector<Message> messages, std::string field) const {
    InferenceRequest request = request_;
    Conversation& conversation = request.prompts.conversation.emplace(settings_);
    conversation.messages = std::move(messages);
    conversation.field = std::move(field);
    return request;
  }

  InferenceRequest with(PlainPrompt prompt) const {
    InferenceRequest request = request_;
    prompt.mm_processor_kwargs = settings_.mm_processor_kwargs;
    request.prompts.plain_prompts.push_back(std::move(prompt));
    return request;
  }

  /// A lone text is a plain prompt, so that it may be one that is already in the template.
  InferenceRequest with(Message message) const {
    std::string field = message.field;
    if (message.has_list) return with(std::vector{std::move(message)}, std::move(field));
    InferenceRequest request = with(PlainPrompt{message.parts.front().content, std::move(field)});
    request.prompts.storage.push_back(message.parts.front().owned);
    return request;
  }

 private:
  InferenceRequest request_;
  Conversation settings_;
};

/// A text, or an object with `content`. Cohere's and Jina's clients send one with `text`.
Message read_pooling_input(const Field& input, std::string_view role) {
  if (input.is_text()) return parse_content(input, role, input.path());
  if (!input.is_object()) throw input.mismatch("a string, or an object with content");
  const char* key = input["content"] || !input["text"] ? "content" : "text";
  for (const auto& [name, value] : input.members()) {
    if (!value || name == key) continue;
    throw bad_value(value.path(), "is not read; send text and media as the parts of content");
  }
  Message message = parse_content(input[key], role, input.path());
  if (message.parts.empty()) throw bad_value(input[key].path(), "must hold at least one part");
  return message;
}

bool is_conversation(const Field& field) {
  return field.is_list() && field.size() > 0 && field.item(0).is_object() && field.item(0)["role"];
}

bool is_token_list(const Field& field) {
  return field.is_list() && field.size() > 0 && field.item(0).is_number();
}

/// Every document is run with its own copy of a lone query, whose files are read again each time.
void check_repeated_query(const Message& query, size_t documents) {
  constexpr size_t kMostBytes = size_t{4} << 30;
  constexpr size_t kBytesOfPart = 64 << 10;  // So that many small parts count too.
  size_t bytes = 0;
  for (const Part& part : query.parts) bytes += kBytesOfPart + part.content.size();
  if (bytes * documents <= kMostBytes) return;
  throw bad_value(query.field, "is too large to repeat for {} documents; send at most {} at a time",
                  documents, std::max<size_t>(kMostBytes / bytes, 1));
}

std::vector<Message> read_side(const Field& field, std::string_view role, const Field& most_tokens,
                               const ServerSettings& server) {
  const int most = std::min(most_tokens.at_least(0).value_or(0), server.model->max_model_len);
  std::vector<Message> messages;
  for (const Field& item : one_or_many(field, server)) {
    messages.push_back(read_pooling_input(item, role));
    if (most > 0) keep_first_tokens(*server.model->tokenizer, messages.back(), most);
  }
  return messages;
}

}  // namespace

std::vector<Field> one_or_many(const Field& field, const ServerSettings& server) {
  if (!field.is_list()) return {field};
  if (field.size() == 0) throw bad_value(field.path(), "must hold at least one item");
  require_at_most(server.chat->max_completion_prompts, field.size(), "items", field.path(),
                  "VLLM_MAX_COMPLETION_PROMPTS");
  std::vector<Field> items;
  items.reserve(field.size());
  for (size_t i = 0; i < field.size(); ++i) items.push_back(field.item(i));
  return items;
}

std::vector<InferenceRequest> read_embedding_requests(Body& body, const ServerSettings& server) {
  PoolingFields fields(body, server);
  fields.pooling().dimensions = body["dimensions"].at_least(1);
  fields.settings().add_generation_prompt = body["add_generation_prompt"].optional_boolean();
  fields.settings().continue_final_message = body["continue_final_message"].optional_boolean();
  const Field messages = body["messages"];
  const Field input = messages ? messages : body["input"];
  // OpenAI's client needs an input, so its users send an empty one beside the messages.
  if (const Field other = body["input"];
      messages && other && !other.equals("[]") && !other.equals(R"("")")) {
    throw bad_value(other.path(), "cannot be sent together with messages");
  }

  const bool is_one = is_conversation(input) || is_token_list(input);
  std::vector<InferenceRequest> requests;
  for (const Field& item : is_one ? std::vector{input} : one_or_many(input, server)) {
    if (messages || is_conversation(item)) {
      requests.push_back(fields.with(parse_messages(item), item.path()));
    } else if (item.is_list()) {
      requests.push_back(fields.with(PlainPrompt{item.token_ids(), item.path()}));
    } else {
      requests.push_back(fields.with(read_pooling_input(item, "user")));
    }
  }
  return requests;
}

ScoreRequests read_score_requests(Body& body, const Field& queries, const Field& documents,
                                  const ServerSettings& server) {
  PoolingFields fields(body, server);
  const bool embeds = server.model->pooling && !server.model->pooling->is_reranker();
  std::vector<Message> asked =
      read_side(queries, embeds ? "user" : "query", body["max_tokens_per_query"], server);
  std::vector<Message> offered =
      read_side(documents, embeds ? "user" : "document", body["max_tokens_per_doc"], server);
  if (asked.size() != 1 && asked.size() != offered.size()) {
    throw bad_value(queries.path(), "has {} items for the {} of {}; send one, or one for each",
                    asked.size(), offered.size(), documents.path());
  }

  ScoreRequests result;
  if (embeds) {
    result.embedded_queries = asked.size();
    for (Message& query : asked) result.requests.push_back(fields.with(std::move(query)));
    fields.pooling().instruction.reset();  // It is the query's alone.
    for (Message& document : offered) result.requests.push_back(fields.with(std::move(document)));
    return result;
  }
  if (asked.size() == 1) check_repeated_query(asked.front(), offered.size());
  fields.pooling().task = PoolingParams::Task::kScore;
  for (size_t i = 0; i < offered.size(); ++i) {
    result.requests.push_back(fields.with({asked[i % asked.size()], offered[i]}, offered[i].field));
  }
  return result;
}

}  // namespace foveal
