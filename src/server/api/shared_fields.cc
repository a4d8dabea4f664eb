#include "server/api/shared_fields.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <map>

#include "server/api/ban_fields.h"

namespace foveal {
namespace {

constexpr float kMaxLogitBias = 100;
constexpr size_t kMaxCacheSaltBytes = 128;
constexpr size_t kMaxRequestIdBytes = 256;

constexpr Unsupported kCacheTransfer[] = {{"kv_transfer_params", "{}", "cache transfer"}};
constexpr Unsupported kEncoderTransfer[] = {{"ec_transfer_params", "{}", "cache transfer"}};

std::vector<std::pair<TokenId, float>> read_logit_bias(const Field& field) {
  std::map<TokenId, float> biases;  // "7" and "07" are one id.
  for (const auto& [key, bias] : field.members()) {
    TokenId id = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
    if (error != std::errc() || end != key.data() + key.size()) {
      throw bad_value(field.path(), "its keys must be token ids, not {}", quote(key));
    }
    biases[id] = std::clamp(bias.number(), -kMaxLogitBias, kMaxLogitBias);
  }
  return {biases.begin(), biases.end()};
}

void read_sampling(Body& body, SamplingParams& sampling) {
  sampling.temperature = body["temperature"].number_or(sampling.temperature);
  sampling.top_p = body["top_p"].number_or(sampling.top_p);
  if (const Field k = body["top_k"]) sampling.top_k = k.wide_integer() > INT_MAX ? 0 : k.integer();
  sampling.min_p = body["min_p"].number_or(sampling.min_p);
  sampling.repetition_penalty = body["repetition_penalty"].number_or(sampling.repetition_penalty);
  sampling.frequency_penalty = body["frequency_penalty"].number_or(sampling.frequency_penalty);
  sampling.presence_penalty = body["presence_penalty"].number_or(sampling.presence_penalty);
  sampling.min_tokens = body["min_tokens"].integer_or(0);
  sampling.ignore_eos = body["ignore_eos"].boolean_or(false);
  sampling.logit_bias = read_logit_bias(body["logit_bias"]);
  if (const Field priority = body["priority"]) sampling.priority = priority.wide_integer();
  if (const Field seed = body["seed"]; seed && seed.wide_integer() != -1) {
    sampling.seed = seed.wide_integer();
  }
  if (const Field ids = body["stop_token_ids"]) sampling.stop_token_ids = ids.token_ids();
  if (const Field ids = body["allowed_token_ids"]) {
    if (ids.size() == 0) throw bad_value(ids.path(), "must hold an id; leave it out to allow all");
    sampling.allowed_token_ids = ids.token_ids();
  }
}

std::vector<std::string> read_stop(const Field& field) {
  if (!field) return {};
  if (field.is_text()) return {std::string(field.text())};
  if (!field.is_list()) throw field.mismatch("a string or a list of strings");
  std::vector<std::string> stops(field.size());
  for (size_t i = 0; i < stops.size(); ++i) stops[i] = field.item(i).text();
  return stops;
}

RepetitionDetection read_repetition_detection(const Field& field) {
  return {.max_pattern_size = field["max_pattern_size"].integer_or(0),
          .min_pattern_size = field["min_pattern_size"].integer_or(0),
          .min_count = field["min_count"].integer_or(0)};
}

/// OpenAI's {"type": "content", "content": ...}, whose content is a string or text parts. Token
/// ids will do too, and so will the content alone.
std::optional<Prediction> read_prediction(const Field& prediction) {
  if (!prediction) return std::nullopt;
  if (prediction.is_object() && prediction["type"]) prediction["type"].one_of({"content"});
  const Field content = prediction.is_object() ? prediction["content"] : prediction;
  if (content.is_text()) return std::string(content.text());
  if (!content.is_list()) throw content.mismatch("a string or a list of text parts");
  if (content.size() > 0 && content.item(0).is_number()) return content.token_ids();
  std::string text;
  for (size_t i = 0; i < content.size(); ++i) {
    const Field part = content.item(i);
    if (const Field type = part["type"]) type.one_of({"text"});
    text += part["text"].text();
  }
  return text;
}

std::string_view read_cache_salt(const Field& salt) {
  if (!salt) return {};
  if (salt.text().empty() || salt.text().size() > kMaxCacheSaltBytes) {
    throw bad_value(salt.path(), "must have 1 to {} bytes, not {}", kMaxCacheSaltBytes,
                    salt.text().size());
  }
  return salt.text();
}

void read_return_media(const Field& field, PromptRequest& request) {
  if (field && !field.is_boolean() && !field.is_object()) {
    throw field.mismatch(R"(true, false or {"pictures": true})");
  }
  request.return_media = field.is_object() || field.boolean_or(false);
  if (!field.is_object()) return;
  for (const auto& [key, value] : field.members()) {
    if (key != "pictures") throw bad_value(value.path(), "is no setting; the only one is pictures");
    request.return_pictures = value.boolean_or(false);
  }
}

/// Null if absent.
const Json* list_of_objects(const Field& list) {
  for (size_t i = 0; list && i < list.size(); ++i) {
    if (const Field item = list.item(i); !item.is_object()) throw item.mismatch("an object");
  }
  return list.json();
}

}  // namespace

void check_model_name(std::string_view name, const ServerSettings& server) {
  const std::vector<std::string>& names = server.api->served_model_names;
  if (name.empty() || server.api->skip_model_name_validation) return;
  if (std::ranges::find(names, name) == names.end()) {
    throw RequestError(RequestError::Kind::kNotFound, "model",
                       "the model {} does not exist; this server has {}", quote(name), names);
  }
}

void check_model(Body& body, const ServerSettings& server) {
  if (const Field model = body["model"]) check_model_name(model.text(), server);
}

InferenceRequest begin_request(Body& body, const ServerSettings& server, bool takes_prompt_ids) {
  check_model(body, server);
  if (!takes_prompt_ids) body.refuse_unsupported(kCacheTransfer);
  body.refuse_unsupported(kEncoderTransfer);
  InferenceRequest request{.prompts = {.storage = {body.json()}}};
  read_return_media(body["return_media"], request.prompts);
  return request;
}

void refuse_chat_fields(Body& body) {
  if (const Field n = body["n"]; n && !n.equals("1")) {
    throw bad_value(n.path(), "this route makes one output; use /v1/chat/completions for more");
  }
  for (const char* key : {"response_format", "structural_tag", "guided_json", "guided_regex",
                          "guided_choice", "guided_grammar"}) {
    if (body[key] && !body[key].equals(R"({"type": "text"})")) {
      throw bad_value(key,
                      "is a field of chat completions; on this route, send the constraint in "
                      "structured_outputs");
    }
  }
}

void read_truncation(Body& body, PromptRequest& request) {
  const Field truncate = body["truncate_prompt_tokens"];
  request.truncate_prompt_tokens = truncate.at_least(PromptRequest::kToFit);
  if (request.truncate_prompt_tokens == 0) {
    throw bad_value(truncate.path(), "must be at least 1, or -1 to fit the context");
  }
  if (const Field side = body["truncation_side"]) {
    request.truncate_right = side.one_of({"left", "right"}) == "right";
  }
}

void read_request_identity(Body& body, const ServerSettings& server, InferenceRequest& request) {
  request.prompts.cache_salt = read_cache_salt(body["cache_salt"]);
  request.reply.model = server.api->served_model_names.front();
  request.reply.prompt_tokens_details = server.api->enable_prompt_tokens_details;
  if (const Field id = body["request_id"]) {
    request.reply.request_id = checked_request_id(id.text(), id.path());
  }
}

void read_generation_fields(Body& body, const Field& stop, const ServerSettings& server,
                            InferenceRequest& request) {
  auto& [prompts, params, reply] = request;
  const ApiOptions& api = *server.api;
  params.stop = read_stop(stop);
  params.names.stop = stop.path();
  params.include_stop_str_in_output = body["include_stop_str_in_output"].boolean_or(false);
  params.skip_special_tokens = body["skip_special_tokens"].boolean_or(true);
  params.repetition_detection = read_repetition_detection(body["repetition_detection"]);
  params.stream_interval = api.stream_interval;
  read_thinking_budget(body["thinking_token_budget"], params);
  params.prediction = read_prediction(body["prediction"]);
  params.sampling = server.model->default_sampling;
  read_sampling(body, params.sampling);
  read_ban_fields(body, server, params.sampling);

  reply = {.stream = body["stream"].boolean_or(false),
           .metrics = api.enable_per_request_metrics,
           .return_tokens_as_token_ids = api.return_tokens_as_token_ids};
  read_request_identity(body, server, request);
}

void read_conversation_fields(Body& body, const ServerSettings& server, InferenceRequest& request) {
  Conversation& conversation = *request.prompts.conversation;
  conversation.documents = list_of_objects(body["documents"]);
  conversation.chat_template_kwargs = body["chat_template_kwargs"].object();
  conversation.mm_processor_kwargs = body["mm_processor_kwargs"].object();
  conversation.media_io_kwargs = body["media_io_kwargs"].object();
  if (request.params.tool_choice.mode == ToolChoice::Mode::kNone &&
      server.chat->output.exclude_tools_when_tool_choice_none) {
    conversation.tools.clear();
  }
}

void read_include_reasoning(Body& body, const ServerSettings& server, InferenceRequest& request) {
  auto& [prompts, params, reply] = request;
  params.split_reasoning = true;
  params.include_reasoning = body["include_reasoning"].boolean_or(true);
  const bool has_parser = !server.chat->output.reasoning_parser.empty();
  reply.is_parsed = has_parser || params.tool_choice.mode != ToolChoice::Mode::kNone;
  if (has_parser && !params.include_reasoning) {  // Logprobs and ids would reveal the reasoning.
    reply.logprobs = reply.return_token_ids = false;
    params.sampling.logprobs.reset();
  }
}

std::string_view effort_level(const Field& effort) {
  return effort.one_of({"none", "minimal", "low", "medium", "high", "xhigh", "max"});
}

void read_reasoning_effort(const Field& effort, const ServerSettings& server,
                           Conversation& conversation) {
  if (!effort) return;
  std::string_view level = effort_level(effort);
  const auto& map = server.api->reasoning_effort_map;
  if (const auto mapped = map.find(level); mapped != map.end()) level = mapped->second;
  conversation.reasoning_effort = level;
  conversation.enable_thinking = level != "none";
}

void read_thinking_budget(const Field& budget, GenerationParams& params) {
  if (!budget) return;
  params.thinking_token_budget = budget.at_least(-1);
  if (params.thinking_token_budget == -1) params.thinking_token_budget.reset();
  params.names.thinking_token_budget = budget.path();
}

void read_max_tokens(const Field& limit, int least, GenerationParams& params) {
  params.max_tokens = limit.at_least(least);
  params.names.max_tokens = limit.path();
}

ToolChoice::Mode read_tool_mode(const Field& mode, const Conversation& conversation) {
  using enum ToolChoice::Mode;
  if (mode && !mode.is_text()) throw mode.mismatch("a string, or an object that names a tool");
  const std::string_view name = mode ? mode.one_of({"none", "auto", "required"}) : "auto";
  if (name == "required") return kRequired;
  return name == "auto" && !conversation.tools.empty() ? kAuto : kNone;
}

std::string checked_request_id(std::string_view id, const std::string& field) {
  if (id.size() > kMaxRequestIdBytes) {
    throw bad_value(field, "must have at most {} bytes, not {}", kMaxRequestIdBytes, id.size());
  }
  return std::string(id);
}

}  // namespace foveal
