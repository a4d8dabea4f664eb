#include "python/call_reader.h"

#include <climits>
#include <utility>

#include "chat/media/decoded_media.h"
#include "server/api/pooling/requests.h"

namespace foveal::python {
namespace {

/// Takes two of `attachments` for each frame: its samples, and its colour profile.
DecodedMedia read_decoded(const Field& item, std::span<const std::string_view>& attachments) {
  DecodedMedia media;
  if (const Json* metadata = item["metadata"].object()) {
    DecodeOptions unused;
    apply_media_io_kwargs(*metadata, "multi_modal_data", unused, media.clip);
  }
  const Field frames = item["frames"];
  FOVEAL_CHECK(2 * frames.size() <= attachments.size());
  for (size_t i = 0; i < frames.size(); ++i) {
    const Field shape = frames.item(i);
    media.frames.push_back({.size = {shape.item(0).integer(), shape.item(1).integer()},
                            .channels = shape.item(2).integer(),
                            .samples = std::string(attachments[2 * i]),
                            .icc = std::string(attachments[2 * i + 1]),
                            .is_cmyk = shape.item(3).boolean()});
  }
  attachments = attachments.subspan(2 * frames.size());
  return media;
}

/// The part that `item` stands for: one of the conversation's, or a new one of the plain prompt's.
Part& part_for(const Field& item, PromptRequest& request) {
  if (request.conversation) {
    Message& message = request.conversation->messages.at(item["message"].integer());
    return message.parts.at(item["part"].integer());
  }
  return request.plain_prompts.at(0).media.emplace_back(
      Part{.kind = item["kind"].text() == "image" ? Part::Kind::kImage : Part::Kind::kVideo,
           .field = std::string(item["field"].text()),
           .uuid = item["uuid"] ? item["uuid"].text() : ""});
}

void attach_media(const Field& media, std::span<const std::string_view> attachments,
                  PromptRequest& request) {
  for (size_t i = 0; i < media.size(); ++i) {
    const Field item = media.item(i);
    Part& part = part_for(item, request);
    if (item["frames"]) part.decoded = &request.keep(read_decoded(item, attachments));
  }
}

/// The body has one input, or one pair.
InferenceRequest read_pooling_call(std::string_view task, Body& body,
                                   const ServerSettings& server) {
  if (task == "score") {
    return std::move(
        read_score_requests(body, body["query"], body["document"], server).requests.at(0));
  }
  InferenceRequest call = std::move(read_embedding_requests(body, server).at(0));
  if (task == "classify") call.params.pooling->task = PoolingParams::Task::kClassify;
  return call;
}

}  // namespace

CallReader::CallReader(const ModelInfo& model, const cli::ServeOptions& options)
    : server_{&model, &options.chat, &options.api}, seeds_(options.engine.seed) {}

InferenceRequest CallReader::read(const std::shared_ptr<const Json>& json,
                                  std::span<const std::string_view> attachments) {
  const Field arguments(*json, "");
  Body body(std::shared_ptr<const Json>(json, arguments["body"].object()));
  if (const Field task = arguments["pooling_task"]) {
    InferenceRequest call = read_pooling_call(task.text(), body, server_);
    call.prompts.renderer = renderer_for(arguments);
    attach_media(arguments["media"], attachments, call.prompts);
    call.params.request_id = arguments["request_id"].text();
    return call;
  }
  const bool is_chat = static_cast<bool>(body["messages"]);
  InferenceRequest call =
      is_chat ? read_chat_request(body, server_) : read_completion_request(body, server_);

  PromptRequest& request = call.prompts;
  if (is_chat) {
    request.renderer = renderer_for(arguments);
    request.keep_text = true;
  } else {
    request.plain_prompts.at(0).mm_processor_kwargs = body["mm_processor_kwargs"].object();
  }
  attach_media(arguments["media"], attachments, request);

  // Offline, as in vLLM, reasoning is not split from the text, and `max_tokens` shrinks to fit the
  // context.
  GenerationParams& params = call.params;
  params.split_reasoning = false;
  params.default_max_tokens = std::exchange(params.max_tokens, std::nullopt).value_or(INT_MAX);
  if (request.truncate_prompt_tokens == PromptRequest::kToFit &&
      params.default_max_tokens >= server_.model->max_model_len) {
    request.truncate_prompt_tokens =
        server_.model->max_model_len - 1;  // The reply could never fit.
  }
  params.names = {};
  params.request_id = arguments["request_id"].text();
  if (const Field rank = body["data_parallel_rank"]) params.data_parallel_rank = rank.integer();

  // Draw the seed here, in the order of the calls. Requests may reach the engine in any order, so
  // seeds drawn there would differ from run to run.
  if (!params.sampling.seed) {
    const std::lock_guard lock(mutex_);
    params.sampling.seed = seeds_() >> 2;
  }
  return call;
}

std::shared_ptr<const Renderer> CallReader::renderer_for(const Field& arguments) {
  const Field source = arguments["chat_template"];
  const Field format = arguments["chat_template_content_format"];
  const std::string_view format_name =
      format ? format.one_of({"auto", "string", "openai"}) : "auto";
  if (!source && format_name == "auto") return nullptr;

  std::string settings = format.dump() + source.dump();
  const std::lock_guard lock(mutex_);
  if (settings == renderer_settings_) return renderer_;
  ChatOptions options = *server_.chat;
  if (format_name == "string") options.chat_template_content_format = ContentFormat::kString;
  if (format_name == "openai") options.chat_template_content_format = ContentFormat::kOpenAi;
  try {
    renderer_ = std::make_shared<const Renderer>(
        *server_.model, options, source ? std::optional<std::string>(source.text()) : std::nullopt);
  } catch (const LoadError& error) {
    throw bad_value(source.path(), "{}", error.what());
  }
  renderer_settings_ = std::move(settings);
  return renderer_;
}

}  // namespace foveal::python
