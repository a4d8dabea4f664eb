#include "server/api/openai/requests.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/limits.h"
#include "chat/output/parsers/tools.h"
#include "server/api/generation_fields.h"

namespace foveal {
namespace {

constexpr int kDefaultCompletionTokens = 16;
constexpr size_t kMaxCacheSaltBytes = 128;
constexpr size_t kMaxRequestIdBytes = 256;

/// Null if absent.
const Json* list_of_objects(const Field& list) {
  for (size_t i = 0; list && i < list.size(); ++i) {
    if (const Field item = list.item(i); !item.is_object()) throw item.mismatch("an object");
  }
  return list.json();
}

void read_prompt_settings(Body& body, PromptRequest& request) {
  request.storage = body.json();
  const Field truncate = body["truncate_prompt_tokens"];
  request.truncate_prompt_tokens = truncate.at_least(PromptRequest::kToFit);
  if (request.truncate_prompt_tokens == 0) {
    throw bad_value(truncate.path(), "must be at least 1, or -1 to fit the context");
  }
  if (const Field side = body["truncation_side"]) {
    request.truncate_right = side.one_of({"left", "right"}) == "right";
  }
  if (const Field salt = body["cache_salt"]) {
    if (salt.text().empty() || salt.text().size() > kMaxCacheSaltBytes) {
      throw bad_value(salt.path(), "must have 1 to {} bytes, not {}", kMaxCacheSaltBytes,
                      salt.text().size());
    }
    request.cache_salt = salt.text();
  }
}

ReplyOptions read_reply_options(Body& body, const ApiOptions& server) {
  ReplyOptions reply{.model = server.served_model_names.front(),
                     .stream = body["stream"].boolean_or(false),
                     .prompt_tokens_details = server.enable_prompt_tokens_details,
                     .metrics = server.enable_per_request_metrics,
                     .return_token_ids = body["return_token_ids"].boolean_or(false),
                     .return_tokens_as_token_ids = body["return_tokens_as_token_ids"].boolean_or(
                         server.return_tokens_as_token_ids),
                     .echo = body["echo"].boolean_or(false)};
  if (const Field id = body["request_id"])
    reply.request_id = checked_request_id(id.text(), id.path());

  const Field options = body["stream_options"];
  for (const auto& [key, value] : options.members()) {
    if (value && !reply.stream) throw bad_value(options.path(), "needs stream to be true");
  }
  const bool forced = server.enable_force_include_usage;
  reply.include_usage = options["include_usage"].boolean_or(false) || forced;
  reply.continuous_usage_stats =
      (options["continuous_usage_stats"].boolean_or(false) && reply.include_usage) || forced;
  return reply;
}

/// Null if there are none.
const Json* read_tools(const Field& tools) {
  return parse_tools(tools).empty() ? nullptr : tools.json();
}

ToolChoice read_tool_choice(Body& body, bool has_tools) {
  using Mode = ToolChoice::Mode;
  const Field field = body["tool_choice"];
  ToolChoice choice{.parallel = body["parallel_tool_calls"].boolean_or(true)};
  if (field.is_object()) {
    if (const Field type = field["type"]) type.one_of({"function"});
    choice.mode = Mode::kNamed;
    choice.name = field["function"]["name"].text();
    return choice;
  }
  if (field && !field.is_text()) throw field.mismatch("a string, or an object that names a tool");
  const std::string_view mode = field ? field.one_of({"none", "auto", "required"}) : "auto";
  if (mode == "required") choice.mode = Mode::kRequired;
  if (mode == "auto" && has_tools) choice.mode = Mode::kAuto;
  return choice;
}

void read_conversation(Body& body, PromptRequest& request) {
  request.add_special_tokens = body["add_special_tokens"].boolean_or(false);
  request.conversation = {
      .messages = parse_messages(body["messages"]),
      .add_generation_prompt = body["add_generation_prompt"].optional_boolean(),
      .continue_final_message = body["continue_final_message"].optional_boolean(),
      .tools = read_tools(body["tools"]),
      .documents = list_of_objects(body["documents"]),
      .chat_template_kwargs = body["chat_template_kwargs"].object(),
      .mm_processor_kwargs = body["mm_processor_kwargs"].object(),
      .media_io_kwargs = body["media_io_kwargs"].object()};
  if (const Field effort = body["reasoning_effort"]) {
    request.conversation->reasoning_effort =
        effort.one_of({"none", "minimal", "low", "medium", "high", "xhigh", "max"});
  }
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

}  // namespace

RequestReader::RequestReader(const ModelInfo& model, const ChatOptions& chat,
                             const ApiOptions& options)
    : model_(&model),
      options_(&options),
      response_role_(chat.response_role),
      output_(chat.output),
      max_prompts_(chat.max_completion_prompts) {}

GenerationCall RequestReader::chat(Body& body) const {
  GenerationCall call = common(body);
  auto& [prompts, params, reply] = call;
  read_conversation(body, prompts);
  params.tool_choice = choose_tools(body, *prompts.conversation);
  params.split_reasoning = true;
  params.include_reasoning = body["include_reasoning"].boolean_or(true);

  const Field old_limit = body["max_tokens"];
  const Field new_limit = body["max_completion_tokens"];
  const Field& limit = new_limit ? new_limit : old_limit;
  params.max_tokens = limit.at_least(reply.prompt_logprobs ? 0 : 1);
  params.names.max_tokens = limit.path();
  params.names.logprobs = "top_logprobs";

  reply.logprobs = body["logprobs"].boolean_or(false);
  const int top = body["top_logprobs"].at_least(-1).value_or(0);
  if (reply.logprobs) params.sampling.logprobs = top;
  if (!reply.logprobs && top != 0) throw bad_value("top_logprobs", "needs logprobs to be true");
  prompts.keep_text = reply.return_prompt_text = body["return_prompt_text"].boolean_or(false);

  const bool splits_reasoning = !output_.reasoning_parser.empty();
  reply.is_parsed = splits_reasoning || params.tool_choice.mode != ToolChoice::Mode::kNone;
  if (splits_reasoning && !params.include_reasoning) {  // These would give it away.
    reply.logprobs = reply.return_token_ids = false;
    params.sampling.logprobs.reset();
  }

  const Conversation& conversation = *prompts.conversation;
  const Message& last = conversation.messages.back();
  const bool new_turn = conversation.add_generation_prompt.value_or(
      !conversation.continue_final_message.value_or(false));
  reply.role = new_turn ? response_role_ : last.role;
  if (reply.echo && last.role == reply.role) reply.echoed_text = last.text();
  params.echoed_bytes = reply.echoed_text.size();
  return call;
}

GenerationCall RequestReader::completion(Body& body) const {
  GenerationCall call = common(body);
  auto& [prompts, params, reply] = call;
  prompts.plain_prompts = read_plain_prompts(body["prompt"], max_prompts_);
  prompts.add_special_tokens = body["add_special_tokens"].boolean_or(true);
  prompts.keep_text = reply.echo;
  params.repeats_prompt = reply.echo || reply.return_token_ids;

  params.max_tokens = body["max_tokens"].at_least(0);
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
  return call;
}

PromptRequest RequestReader::tokenization(Body& body) const {
  check_model(body);
  body.refuse_unsupported();
  PromptRequest request{.storage = body.json()};
  const Field prompt = body["prompt"];
  if (body["messages"]) {
    if (prompt) throw bad_value(prompt.path(), "cannot be sent together with messages");
    read_conversation(body, request);
    choose_tools(body, *request.conversation);
  } else {
    request.plain_prompts.push_back({prompt.text()});
    request.add_special_tokens = body["add_special_tokens"].boolean_or(true);
  }
  return request;
}

void RequestReader::check_model(Body& body) const {
  const Field model = body["model"];
  const std::vector<std::string>& names = options_->served_model_names;
  if (!model || model.text().empty() || options_->skip_model_name_validation) return;
  if (std::ranges::find(names, model.text()) == names.end()) {
    throw RequestError(RequestError::Kind::kNotFound, model.path(),
                       "the model {} does not exist; this server has {}", quote(model.text()),
                       names);
  }
}

GenerationCall RequestReader::common(Body& body) const {
  check_model(body);
  body.refuse_unsupported();
  GenerationCall call{.params = read_generation_fields(body, model_->default_sampling),
                      .reply = read_reply_options(body, *options_)};
  read_prompt_settings(body, call.prompts);
  body["user"];
  call.params.stream_interval = std::max(call.params.stream_interval, options_->stream_interval);

  std::optional<int>& prompt_logprobs = call.params.sampling.prompt_logprobs;
  if (call.reply.stream && prompt_logprobs) {
    if (*prompt_logprobs != 0) throw bad_value("prompt_logprobs", "cannot be streamed");
    prompt_logprobs.reset();
  }
  call.reply.prompt_logprobs = prompt_logprobs.has_value();
  return call;
}

ToolChoice RequestReader::choose_tools(Body& body, Conversation& conversation) const {
  ToolChoice choice = read_tool_choice(body, conversation.tools != nullptr);
  if (choice.mode == ToolChoice::Mode::kNone && output_.exclude_tools_when_tool_choice_none) {
    conversation.tools = nullptr;
  }
  return choice;
}

std::string checked_request_id(std::string_view id, const std::string& field) {
  if (id.size() > kMaxRequestIdBytes) {
    throw bad_value(field, "must have at most {} bytes, not {}", kMaxRequestIdBytes, id.size());
  }
  return std::string(id);
}

}  // namespace foveal
