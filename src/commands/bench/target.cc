#include "commands/bench/target.h"

#include <nlohmann/json.hpp>
#include <random>
#include <thread>

#include "chat/request/field.h"
#include "chat/request/json_parser.h"
#include "cli/usage_error.h"

namespace foveal::load {
namespace {

Json content_of(const Sample& sample) {
  Json content = Json::array();
  for (const Sample::Part& part : sample.parts) {
    if (part.kind == Sample::Part::Kind::kText) {
      content.push_back({{"type", "text"}, {"text", part.value}});
    } else {
      const char* type = part.kind == Sample::Part::Kind::kImage ? "image_url" : "video_url";
      content.push_back({{"type", type}, {type, {{"url", part.value}}}});
    }
  }
  return content;
}

}  // namespace

Target::Target(const TargetOptions& options) : options_(&options) {
  const auto deadline = std::chrono::steady_clock::now() + options.ready_timeout;
  model_ = served_name_ = options.model.value_or("");
  while (model_.empty()) {
    try {
      ask_for_model();
    } catch (const Error& error) {
      if (std::chrono::steady_clock::now() >= deadline) {
        throw Error("cannot learn the model from {}: {}; start the server, or pass --model",
                    options.models.shown(), error.what());
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(250));
    }
  }
  served_name_ = options.served_model_name.value_or(served_name_);
}

void Target::ask_for_model() {
  net::Request request = request_to(options_->models);
  request.max_bytes = 1 << 24;
  const net::Response response = net::fetch(request);
  if (!response.ok()) throw Error("{}", describe_refusal(response));
  const auto json = parse_json_object(response.body, "");
  const Field models = Field(*json, "")["data"];
  if (models.size() == 0 || models.item(0)["id"].text().empty()) throw Error("it lists none");
  served_name_ = models.item(0)["id"].text();
  const Field root = models.item(0)["root"];
  model_ = root && !root.text().empty() ? root.text() : served_name_;
}

Shot Target::prepare(const Sample& sample, std::string_view name, bool salted) const {
  Json body{{"model", served_name_}};
  if (is_chat()) {
    body["messages"] = Json::array({Json{{"role", "user"}, {"content", content_of(sample)}}});
  } else if (sample.parts.size() == 1) {
    body["prompt"] = sample.parts.front().value;
  } else {
    throw cli::UsageError("the data set has images or videos, so it needs --backend openai-chat");
  }
  body[is_chat() ? "max_completion_tokens" : "max_tokens"] = sample.output_tokens;
  body["stream"] = true;
  body["stream_options"] = {{"include_usage", true}};
  body.update(Json::parse(options_->fields));
  if (salted) {
    std::random_device random;
    body["cache_salt"] = fmt::format("{:08x}{:08x}", random(), random());
  }
  return {.body = body.dump(-1, ' ', false, Json::error_handler_t::replace),
          .id = options_->request_id_prefix + std::string(name),
          .prompt_tokens = sample.prompt_tokens};
}

net::Request Target::request_to(const Url& url) const {
  return {.url = url,
          .headers = options_->headers,
          .keep_error_body = true,
          .bearer_token = options_->api_key};
}

net::Request Target::request_for(const Shot& shot) const {
  net::Request request = request_to(options_->endpoint);
  request.method = net::Method::kPost;
  request.body = shot.body;
  request.headers.emplace_back("X-Request-Id", shot.id);
  // A request may wait long in an overloaded server's queue.
  request.timeout = std::chrono::hours(6);
  request.stall_timeout = {};
  return request;
}

std::string describe_refusal(const net::Response& response) {
  return fmt::format("status {}: {}", response.status, quote(response.body, 400));
}

}  // namespace foveal::load
