#include "server/api/server_routes.h"

#include <ctime>
#include <nlohmann/json.hpp>
#include <utility>

#include "server/api/new_id.h"
#include "text/template/template_files.h"

namespace foveal {
namespace {

/// The tokenizer's settings without the paths of files, and the chat template in use.
std::string describe_tokenizer(const ModelInfo& model, const ApiOptions& options) {
  const std::filesystem::path path = model.tokenizer_folder / "tokenizer_config.json";
  Json config = std::filesystem::exists(path) ? read_json_object(path) : Json::object();
  for (const char* key : {"vocab_file", "merges_file", "tokenizer_file", "name_or_path"})
    config.erase(key);
  if (!config["tokenizer_class"].is_string()) config["tokenizer_class"] = "PreTrainedTokenizerFast";
  const TemplateFiles files = read_template_files(model.tokenizer_folder);
  for (const auto& [name, token] : files.special_tokens) config[name] = token;
  if (options.chat_template) {
    config["chat_template"] = *options.chat_template;
  } else if (files.templates.contains("default")) {
    config["chat_template"] = files.templates.at("default").text;
  }
  return config.dump(-1, ' ', false, Json::error_handler_t::replace);
}

class ServerRoutes {
 public:
  ServerRoutes(ApiService& service, const RecentErrors& errors)
      : service_(&service), errors_(&errors) {
    if (options().enable_tokenizer_info_endpoint)
      tokenizer_info_ = describe_tokenizer(model(), options());
  }

  void models(const Call& call) const {
    std::string out;
    JsonWriter json(out);
    json.begin_object().key("object").text("list").key("data").begin_list();
    for (const std::string& name : options().served_model_names) write_model(json, name);
    json.end_list().end_object();
    call.exchange.send_json(200, std::move(out));
  }

  void one_model(const Call& call) const {
    check_model_name(call.parameter, service_->settings());
    std::string out;
    JsonWriter json(out);
    write_model(json, call.parameter);
    call.exchange.send_json(200, std::move(out));
  }

  void tokenizer_info(const Call& call) const { call.exchange.send_json(200, tokenizer_info_); }

  void health(const Call& call) const {
    call.exchange.send({service_->engine().failure() ? 503 : 200});
  }

  void load(const Call& call) const {
    call.exchange.send_json(200, fmt::format(R"({{"server_load":{}}})", service_->open_requests()));
  }

  void version(const Call& call) const {
    call.exchange.send_json(200, R"({"version":")" FOVEAL_VERSION R"("})");
  }

  /// It is a POST because browsers name the `Origin` of each POST. A page that reaches the server
  /// by DNS rebinding is thus refused, and cannot read the errors.
  void status(const Call& call) const {
    const LoadReading load = service_->chat().load();
    std::string out;
    JsonWriter json(out);
    json.begin_object().key("model").text(options().served_model_names.front());
    json.key("version").text(FOVEAL_VERSION).key("max_model_len").integer(model().max_model_len);
    json.key("takes_media").boolean(model().media != nullptr);
    json.key("healthy").boolean(!service_->engine().failure());
    json.key("running")
        .integer(load.scheduler.running)
        .key("waiting")
        .integer(load.scheduler.waiting);
    json.key("cache_usage").number(static_cast<float>(load.scheduler.held_share));
    json.key("computed_prompt_tokens").integer(load.computed_prompt_tokens);
    json.key("generated_tokens").integer(load.generated_tokens);
    errors_->write(json, RecentErrors::audience_of(call));
    json.end_object();
    call.exchange.send_json(200, std::move(out));
  }

  /// The engine forgets prefixes and encoded media together, and takes up to a step to answer.
  void reset_prefix_cache(const Call& call) const {
    service_->chat().post([engine = &service_->engine(), exchange = call.exchange] {
      exchange.send_json(200, fmt::format(R"({{"success":{}}})", engine->reset_prefix_cache()));
    });
  }

  void reset_mm_cache(const Call& call) const {
    service_->chat().reset_media_cache();
    call.exchange.send({200});
  }

  void server_info(const Call& call) const {
    std::string out;
    JsonWriter json(out);
    json.begin_object().key("vllm_config").begin_object().key("model_config").begin_object();
    json.key("model").text(options().model_root).key("model_type").text(model().model_type);
    json.key("max_model_len").integer(model().max_model_len).end_object();
    json.key("cache_config").begin_object();
    for (const auto& [name, value] : model().cache_settings) json.key(name).text(value);
    json.end_object().end_object().end_object();
    call.exchange.send_json(200, std::move(out));
  }

 private:
  void write_model(JsonWriter& json, const std::string& name) const {
    json.begin_object().key("id").text(name).key("object").text("model");
    json.key("created").integer(started_).key("owned_by").text("vllm");
    json.key("root").text(options().model_root).key("parent").null();
    json.key("max_model_len").integer(model().max_model_len);
    json.key("permission").begin_list().begin_object().key("id").text("modelperm-" + new_id());
    json.key("object").text("model_permission").key("created").integer(started_);
    json.raw(R"("allow_create_engine":false,"allow_sampling":true,"allow_logprobs":true,)"
             R"("allow_search_indices":false,"allow_view":true,"allow_fine_tuning":false,)"
             R"("organization":"*","group":null,"is_blocking":false)");
    json.end_object().end_list().end_object();
  }

  const ApiOptions& options() const { return service_->options(); }
  const ModelInfo& model() const { return service_->model(); }

  ApiService* service_;
  const RecentErrors* errors_;
  std::time_t started_ = std::time(nullptr);
  std::string tokenizer_info_;
};

}  // namespace

void add_server_routes(ApiService& service, const RecentErrors& errors,
                       std::vector<Route>& routes) {
  const auto self = std::make_shared<const ServerRoutes>(service, errors);
  const ApiOptions& options = service.options();
  const std::string_view dev_mode = options.dev_mode ? "" : "VLLM_SERVER_DEV_MODE=1";
  routes.push_back({.method = "GET",
                    .path = "/v1/models",
                    .summary = "The served names of the model",
                    .reply = "ModelList",
                    .answer = std::bind_front(&ServerRoutes::models, self)});
  routes.push_back({.method = "GET",
                    .path = "/v1/models/{model}",
                    .summary = "One served name",
                    .reply = "Model",
                    .answer = std::bind_front(&ServerRoutes::one_model, self)});
  routes.push_back(
      {.method = "GET",
       .path = "/tokenizer_info",
       .summary = "The tokenizer's settings and the chat template",
       .reply = "TokenizerInfo",
       .disabled = options.enable_tokenizer_info_endpoint ? "" : "--enable-tokenizer-info-endpoint",
       .answer = std::bind_front(&ServerRoutes::tokenizer_info, self)});
  routes.push_back({.method = "GET",
                    .path = "/health",
                    .summary = "200, or 503 once the engine has stopped",
                    .answer = std::bind_front(&ServerRoutes::health, self)});
  routes.push_back({.method = "GET",
                    .path = "/ping",
                    .summary = "As /health",
                    .answer = std::bind_front(&ServerRoutes::health, self)});
  routes.push_back({.method = "POST",
                    .path = "/ping",
                    .summary = "As /health",
                    .answer = std::bind_front(&ServerRoutes::health, self)});
  routes.push_back({.method = "GET",
                    .path = "/load",
                    .summary = "The requests in flight",
                    .reply = "Load",
                    .answer = std::bind_front(&ServerRoutes::load, self)});
  routes.push_back({.method = "GET",
                    .path = "/version",
                    .summary = "The version of foveal",
                    .reply = "Version",
                    .answer = std::bind_front(&ServerRoutes::version, self)});
  routes.push_back({.method = "POST",
                    .path = "/status",
                    .summary = "The load and the latest errors, as the web page shows them",
                    .reply = "Status",
                    .answer = std::bind_front(&ServerRoutes::status, self)});
  routes.push_back({.method = "POST",
                    .path = "/reset_prefix_cache",
                    .summary = "Empty the prefix and encoder caches",
                    .reply = "Success",
                    .disabled = dev_mode,
                    .answer = std::bind_front(&ServerRoutes::reset_prefix_cache, self)});
  routes.push_back({.method = "POST",
                    .path = "/reset_encoder_cache",
                    .summary = "As /reset_prefix_cache",
                    .reply = "Success",
                    .disabled = dev_mode,
                    .answer = std::bind_front(&ServerRoutes::reset_prefix_cache, self)});
  routes.push_back({.method = "POST",
                    .path = "/reset_mm_cache",
                    .summary = "Empty the cache of prepared media",
                    .disabled = dev_mode,
                    .answer = std::bind_front(&ServerRoutes::reset_mm_cache, self)});
  routes.push_back({.method = "GET",
                    .path = "/server_info",
                    .summary = "The model's and the cache's settings",
                    .reply = "ServerInfo",
                    .disabled = dev_mode,
                    .answer = std::bind_front(&ServerRoutes::server_info, self)});
}

}  // namespace foveal
