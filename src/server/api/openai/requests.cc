#include "server/api/openai/requests.h"

#include <algorithm>
#include <climits>

#include "base/limits.h"
#include "base/system.h"
#include "chat/render/renderer.h"
#include "server/api/structure_fields.h"

namespace foveal {
namespace {

constexpr int kDefaultCompletionTokens = 16;

constexpr Unsupported kUnsupportedInOpenAi[] = {
    {"functions", "[]", "the retired form of tools and tool_choice"},
    {"function_call", R"("none")", "the retired form of tools and tool_choice"},
    {"logits_processors", "[]", "logits processors"},
    {"best_of", "1", "picking the best of several choices"},
    {"suffix", R"("")", "a suffix"},
    {"prompt_embeds", "null", "embeddings as a prompt"},
    {"modalities", R"(["text"])", "replies other than text"},
    {"audio", "null", "replies other than text"},
};

void read_reply_options(Body& body, const ApiOptions& server, ReplyOptions& reply) {
  reply.return_token_ids = body["return_token_ids"].boolean_or(false);
  reply.return_tokens_as_token_ids =
      body["return_tokens_as_token_ids"].boolean_or(server.return_tokens_as_token_ids);
  reply.echo = body["echo"].boolean_or(false);

  const Field options = body["stream_options"];
  for (const auto& [key, value] : options.members()) {
    if (value && !reply.stream) throw bad_value(options.path(), "needs stream to be true");
  }
  const bool forced = server.enable_force_include_usage;
  reply.include_usage = options["include_usage"].boolean_or(false) || forced;
  reply.continuous_usage_stats =
      (options["continuous_usage_stats"].boolean_or(false) && reply.include_usage) || forced;
}

/// Call it once `logprobs` is read.
void read_logprob_token_ids(Body& body, SamplingParams& sampling) {
  constexpr size_t kMostIds = 256;
  const Field list = body["logprob_token_ids"];
  if (!list || list.size() == 0) return;
  if (!sampling.logprobs) throw bad_value(list.path(), "needs logprobs to be set");
  if (list.size() > kMostIds) {
    throw bad_value(list.path(), "must have at most {} ids, not {}", kMostIds, list.size());
  }
  std::vector<TokenId>& ids = sampling.logprob_token_ids;
  for (const TokenId id : list.token_ids()) {
    if (std::ranges::find(ids, id) == ids.end()) ids.push_back(id);
  }
  sampling.logprobs = 0;
}

void read_beam_search(Body& body, GenerationParams& params) {
  params.use_beam_search = body["use_beam_search"].boolean_or(false);
  params.length_penalty = body["length_penalty"].number_or(1);
  if (!params.use_beam_search) return;
  // The model's default penalties are for sampling.
  params.sampling.repetition_penalty = body["repetition_penalty"].number_or(1);
  params.sampling.frequency_penalty = body["frequency_penalty"].number_or(0);
  params.sampling.presence_penalty = body["presence_penalty"].number_or(0);
}

/// Null if the request brings no template.
std::shared_ptr<const Renderer> read_own_template(const Field& source,
                                                  const ServerSettings& server) {
  constexpr size_t kMostBytes = 1 << 20;
  if (!source) return nullptr;
  if (!server.api->trust_request_chat_template) {
    throw bad_value(source.path(), "needs foveal to be started with --trust-request-chat-template");
  }
  if (source.text().size() > kMostBytes) {
    throw bad_value(source.path(), "must have at most {} bytes, not {}", kMostBytes,
                    source.text().size());
  }
  try {
    return std::make_shared<const Renderer>(*server.model, *server.chat,
                                            std::string(source.text()));
  } catch (const LoadError& error) {
    throw bad_value(source.path(), "{}", error.what());
  }
}

void refuse_template(Body& body) {
  if (body["chat_template"]) throw bad_value("chat_template", "is for messages, not for a prompt");
}

/// Reads what chat and completions have in common.
InferenceRequest read_openai_fields(Body& body, const ServerSettings& server,
                                    bool takes_prompt_ids = false) {
  InferenceRequest request = begin_request(body, server, takes_prompt_ids);
  body.refuse_unsupported(kUnsupportedInOpenAi);
  read_generation_fields(body, body["stop"], server, request);
  auto& [prompts, params, reply] = request;
  params.n = body["n"].integer_or(1);
  read_beam_search(body, params);
  params.detokenize = body["detokenize"].boolean_or(true);
  if (const Field interval = body["stream_interval"]) {
    const int tokens = interval.wide_integer() > INT_MAX ? INT_MAX : *interval.at_least(1);
    params.stream_interval = std::max(params.stream_interval, tokens);
  }
  read_structure_fields(body, params);
  read_reply_options(body, *server.api, reply);
  read_truncation(body, prompts);
  body["user"];
  // Known, but without effect: no tokenizer that foveal reads puts spaces between special tokens.
  body["spaces_between_special_tokens"].boolean_or(true);

  const std::optional<int> prompt_logprobs = body["prompt_logprobs"].at_least(-1);
  if (!reply.stream) {
    params.sampling.prompt_logprobs = prompt_logprobs;
  } else if (prompt_logprobs.value_or(0) != 0) {
    throw bad_value("prompt_logprobs", "cannot be streamed");
  }
  reply.prompt_logprobs = params.sampling.prompt_logprobs.has_value();
  return request;
}

void read_conversation(Body& body, const Field& messages, const ServerSettings& server,
                       InferenceRequest& request) {
  request.prompts.add_special_tokens = body["add_special_tokens"].boolean_or(false);
  request.prompts.renderer = read_own_template(body["chat_template"], server);
  Conversation& conversation = request.prompts.conversation.emplace();
  conversation.messages = parse_messages(messages);
  conversation.field = messages.path();
  conversation.add_generation_prompt = body["add_generation_prompt"].optional_boolean();
  conversation.continue_final_message = body["continue_final_message"].optional_boolean();
  conversation.tools = parse_tools(body["tools"]);
  read_reasoning_effort(body["reasoning_effort"], server, conversation);

  ToolChoice& choice = request.params.tool_choice;
  choice.parallel = body["parallel_tool_calls"].boolean_or(true);
  if (const Field field = body["tool_choice"]; field.is_object()) {
    if (const Field type = field["type"]) type.one_of({"function"});
    choice.mode = ToolChoice::Mode::kNamed;
    choice.name = field["function"]["name"].text();
  } else {
    choice.mode = read_tool_mode(field, conversation);
  }
  read_conversation_fields(body, server, request);
}

PlainPrompt read_plain_prompt(const Field& field) {
  if (field.is_text()) return {field.text(), field.path()};
  if (!field.is_list()) throw field.mismatch("a string or a list of token ids");
  return {field.token_ids(), field.path()};
}

std::vector<PlainPrompt> read_plain_prompts(const Field& field, int most) {
  std::vector<PlainPrompt> prompts;
  if (!field.is_list() || field.item(0).is_number()) {
    prompts.push_back(read_plain_prompt(field));
    return prompts;
  }
  require_at_most(most, field.size(), "prompts", field.path(), "VLLM_MAX_COMPLETION_PROMPTS");
  for (size_t i = 0; i < field.size(); ++i) prompts.push_back(read_plain_prompt(field.item(i)));
  return prompts;
}

/// Sets the reply's role and echo, which follow from the last message.
void open_reply(const ServerSettings& server, InferenceRequest& request) {
  auto& [prompts, params, reply] = request;
  const Conversation& conversation = *prompts.conversation;
  const Message& last = conversation.messages.back();
  const bool new_turn = conversation.add_generation_prompt.value_or(
      !conversation.continue_final_message.value_or(false));
  reply.role = new_turn ? server.chat->response_role : last.role;
  reply.echoed_text = reply.echo && last.role == reply.role ? last.text() : "";
  params.echoed_bytes = reply.echoed_text.size();
}

/// A router that has rendered the messages may send the result along. Ids carry neither media nor
/// text to repeat, so a request that needs those is rendered anew.
void read_prompt_ids(const Field& transfer, InferenceRequest& request) {
  for (const auto& [key, value] : transfer.members()) {
    if (value && key != "prompt_token_ids") throw not_supported(value.path(), "cache transfer");
  }
  const Field list = transfer["prompt_token_ids"];
  if (!list) return;
  if (list.size() == 0) throw bad_value(list.path(), "must hold at least one id");
  std::vector<TokenId> ids = list.token_ids();
  if (request.reply.echo || request.reply.return_prompt_text) return;
  for (const Message& message : request.prompts.conversation->messages) {
    for (const Part& part : message.parts) {
      if (part.kind != Part::Kind::kText) return;
    }
  }
  request.prompts.plain_prompts.push_back({std::move(ids), list.path()});
}

InferenceRequest read_chat(Body& body, const Field& messages, const ServerSettings& server,
                           bool takes_prompt_ids = false) {
  InferenceRequest request = read_openai_fields(body, server, takes_prompt_ids);
  auto& [prompts, params, reply] = request;
  read_conversation(body, messages, server, request);
  params.request_type = "chat_completions";

  const Field old_limit = body["max_tokens"];
  const Field new_limit = body["max_completion_tokens"];
  read_max_tokens(new_limit ? new_limit : old_limit, reply.prompt_logprobs ? 0 : 1, params);

  params.names.logprobs = "top_logprobs";
  reply.logprobs = body["logprobs"].boolean_or(false);
  const int top = body["top_logprobs"].at_least(-1).value_or(0);
  if (reply.logprobs) params.sampling.logprobs = top;
  if (!reply.logprobs && top != 0) throw bad_value("top_logprobs", "needs logprobs to be true");
  read_logprob_token_ids(body, params.sampling);
  prompts.keep_text = reply.return_prompt_text = body["return_prompt_text"].boolean_or(false);
  read_include_reasoning(body, server, request);
  open_reply(server, request);
  return request;
}

/// Each conversation of a batch gets a copy of these fields.
void check_copied_size(Body& body, size_t conversations) {
  size_t bytes = 0;
  for (const auto& [key, value] : Field(*body.json(), "").members()) {
    if (value && key != "messages") bytes += value.dump().size();
  }
  constexpr size_t kMostCopiedBytes = size_t{64} << 20;
  if (bytes * conversations <= kMostCopiedBytes) return;
  throw bad_value("messages",
                  "{} conversations times the {} of the other fields are over {}; split the batch",
                  conversations, format_bytes(bytes), format_bytes(kMostCopiedBytes));
}

}  // namespace

InferenceRequest read_chat_request(Body& body, const ServerSettings& server) {
  const bool takes_prompt_ids = server.api->enable_prompt_token_ids;
  InferenceRequest request = read_chat(body, body["messages"], server, takes_prompt_ids);
  if (takes_prompt_ids) read_prompt_ids(body["kv_transfer_params"], request);
  return request;
}

std::vector<InferenceRequest> read_chat_batch(Body& body, const ServerSettings& server) {
  constexpr Unsupported kNotInBatches[] = {
      {"stream", "false", "streaming a batch"},
      {"n", "1", "several choices for each conversation of a batch"},
      {"prompt_logprobs", "null", "prompt logprobs in a batch"},
      {"return_prompt_text", "false", "the prompts' text in a batch"}};
  body.refuse_unsupported(kNotInBatches);
  const Field list = body["messages"];
  if (list.size() == 0) throw bad_value(list.path(), "must hold at least one conversation");
  require_at_most(server.chat->max_completion_prompts, list.size(), "conversations", list.path(),
                  "VLLM_MAX_COMPLETION_PROMPTS");
  check_copied_size(body, list.size());
  InferenceRequest common = read_chat(body, list.item(0), server);
  common.prompts.conversation->messages.clear();
  common.reply.echoed_text.clear();
  std::vector<InferenceRequest> requests(list.size(), common);
  for (size_t i = 0; i < requests.size(); ++i) {
    Conversation& conversation = *requests[i].prompts.conversation;
    conversation.messages = parse_messages(list.item(i));
    conversation.field = list.item(i).path();
    open_reply(server, requests[i]);
  }
  return requests;
}

InferenceRequest read_completion_request(Body& body, const ServerSettings& server) {
  InferenceRequest request = read_openai_fields(body, server);
  auto& [prompts, params, reply] = request;
  refuse_template(body);
  prompts.plain_prompts = read_plain_prompts(body["prompt"], server.chat->max_completion_prompts);
  prompts.add_special_tokens = body["add_special_tokens"].boolean_or(true);
  prompts.keep_text = reply.echo;
  params.repeats_prompt = reply.echo || reply.return_token_ids;

  read_max_tokens(body["max_tokens"], 0, params);
  params.default_max_tokens = kDefaultCompletionTokens;
  if (params.max_tokens == 0 && !reply.echo && !reply.prompt_logprobs) {
    throw bad_value("max_tokens", "may be 0 only with echo or prompt_logprobs");
  }

  SamplingParams& sampling = params.sampling;
  sampling.logprobs = body["logprobs"].at_least(-1);
  reply.logprobs = sampling.logprobs.has_value();
  if (reply.echo && !sampling.prompt_logprobs) {
    sampling.prompt_logprobs = sampling.logprobs;
    params.names.prompt_logprobs = "logprobs";
  }
  read_logprob_token_ids(body, sampling);
  return request;
}

InferenceRequest read_tokenize_request(Body& body, const ServerSettings& server) {
  InferenceRequest request = begin_request(body, server);
  body.refuse_unsupported(kUnsupportedInOpenAi);
  const Field prompt = body["prompt"];
  if (body["messages"]) {
    if (prompt) throw bad_value(prompt.path(), "cannot be sent together with messages");
    read_conversation(body, body["messages"], server, request);
  } else {
    refuse_template(body);
    request.prompts.plain_prompts.push_back({prompt.text()});
    request.prompts.add_special_tokens = body["add_special_tokens"].boolean_or(true);
  }
  return request;
}

}  // namespace foveal
