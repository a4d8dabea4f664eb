#include "python/session.h"

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <nlohmann/json.hpp>
#include <shared_mutex>

#include "chat/chat_service.h"
#include "chat/request/json_parser.h"
#include "cli/keywords.h"
#include "python/call_reader.h"
#include "python/events.h"
#include "python/mailbox.h"
#include "python/tokenizer_calls.h"

namespace foveal::python {
namespace {

std::atomic<int> loads_in_progress = 0;

/// A load cannot be stopped, and libraries must not be torn down under it. After this call, a
/// process that exits during a load skips that teardown.
void allow_exit_during_load() {
  on_exit(
      [](int status, void* /*unused*/) {
        if (loads_in_progress == 0) return;
        std::fflush(nullptr);
        _exit(status);
      },
      nullptr);
}

struct CountedLoad {
  CountedLoad() { ++loads_in_progress; }
  CountedLoad(const CountedLoad&) = delete;
  CountedLoad& operator=(const CountedLoad&) = delete;
  ~CountedLoad() { --loads_in_progress; }
};

struct LoadedModel {
  explicit LoadedModel(cli::ServeOptions given)
      : options(std::move(given)),
        engine(cli::load_engine(options)),
        reader(engine->info(), options),
        service(*engine, options.chat) {}

  cli::ServeOptions options;
  std::unique_ptr<Engine> engine;
  CallReader reader;
  ChatService service;
};

Json default_sampling_of(const ModelInfo& model) {
  const SamplingParams& sampling = model.default_sampling;
  const auto as_written = [](float value) { return Json::parse(fmt::format("{}", value)); };
  return {{"temperature", as_written(sampling.temperature)},
          {"top_p", as_written(sampling.top_p)},
          {"top_k", sampling.top_k},
          {"min_p", as_written(sampling.min_p)},
          {"repetition_penalty", as_written(sampling.repetition_penalty)},
          {"presence_penalty", as_written(sampling.presence_penalty)},
          {"frequency_penalty", as_written(sampling.frequency_penalty)},
          {"max_tokens", model.default_max_tokens ? Json(*model.default_max_tokens) : Json()}};
}

Json describe_model(const LoadedModel& model) {
  const ModelInfo& info = model.engine->info();
  const EngineOptions& options = model.options.engine;
  return {{"default_sampling", default_sampling_of(info)},
          {"tokenizer_folder", std::filesystem::absolute(info.tokenizer_folder).string()},
          {"chat_template", options.chat_template ? Json(*options.chat_template) : Json()},
          {"config",
           {{"model", options.model},
            {"tokenizer", options.tokenizer.value_or(options.model)},
            {"served_model_name", model.options.api.served_model_names.front()},
            {"max_model_len", info.max_model_len},
            {"max_logprobs", info.max_logprobs},
            {"seed", options.seed},
            {"vocab_size", info.vocabulary},
            {"is_multimodal_model", info.media != nullptr},
            {"runner_type", info.pooling ? "pooling" : "generate"},
            {"convert_type", !info.pooling                 ? "none"
                             : info.pooling->is_reranker() ? "classify"
                                                           : "embed"}}}};
}

}  // namespace

class Session::Dispatcher {
 public:
  Json call(std::string_view method, const std::shared_ptr<const Json>& json,
            std::span<const std::string_view> attachments) {
    const Field arguments(*json, "");
    if (method == "keywords") return Json::parse(cli::list_keywords());
    if (method == "load") return load(arguments);
    if (method == "poll") return poll();
    if (tokenizer_) return tokenizer_->call(method, arguments);
    if (method == "open_tokenizer") {
      tokenizer_ = std::make_unique<TokenizerCalls>(arguments);
    } else if (method == "abandon_load") {
      allow_exit_during_load();
    } else if (method == "cancel") {
      mailbox_.cancel(arguments["id"].wide_integer());
    } else if (method == "close") {
      close();
    } else {
      const std::shared_lock lock(lifetime_);
      if (!model_) throw Error("the model has been shut down");
      if (method != "generate") return ask_model(method);
      generate(json, attachments);
    }
    return nullptr;
  }

 private:
  Json load(const Field& arguments) {
    const CountedLoad counted;
    auto model = std::make_unique<LoadedModel>(
        cli::parse_keywords(arguments["keywords"].dump(), cli::read_environment()));
    const std::lock_guard lock(lifetime_);
    model_ = std::move(model);
    return describe_model(*model_);
  }

  void close() {
    const std::lock_guard lock(lifetime_);
    model_.reset();
    mailbox_.close();
  }

  /// Waits for events of the requests. Null once the model is closed.
  Json poll() {
    const Mailbox::PendingEvents batch = mailbox_.take();
    const std::shared_lock lock(lifetime_);
    if (!model_) return nullptr;
    Json events = Json::array();
    for (const auto& [id, pending] : batch) {
      events.push_back(describe_event(id, pending, *model_->engine->info().tokenizer));
    }
    return events;
  }

  void generate(const std::shared_ptr<const Json>& json,
                std::span<const std::string_view> attachments) {
    const Field arguments(*json, "");
    InferenceRequest request = model_->reader.read(json, attachments);
    const auto cancellation = std::make_shared<Cancellation>();
    model_->service.generate(
        std::move(request), cancellation,
        mailbox_.open(arguments["id"].wide_integer(), arguments["stream"].boolean(), cancellation));
  }

  Json ask_model(std::string_view method) {
    Engine& engine = *model_->engine;
    if (method == "reset_prefix_cache") return engine.reset_prefix_cache();
    if (method == "metrics") {
      return model_->service.metrics(model_->options.api.served_model_names.front());
    }
    if (method == "failure") {
      const std::optional<std::string> failure = engine.failure();
      return failure ? Json(*failure) : Json();
    }
    FOVEAL_CHECK(method == "reset_mm_cache");
    model_->service.reset_media_cache();
    return nullptr;
  }

  Mailbox mailbox_;
  std::shared_mutex lifetime_;
  std::unique_ptr<LoadedModel> model_;
  std::unique_ptr<TokenizerCalls> tokenizer_;  // Instead of a model, from the first call on.
};

Session::Session() : dispatcher_(std::make_unique<Dispatcher>()) {}
Session::~Session() = default;

std::string Session::call(std::string_view method, std::string_view arguments,
                          std::span<const std::string_view> attachments) {
  Json answer = Json::object();
  try {
    Json value =
        dispatcher_->call(method, parse_json_object(std::string(arguments), ""), attachments);
    answer["value"] = std::move(value);
  } catch (...) {
    answer["error"] = describe_error(std::current_exception());
  }
  return answer.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace foveal::python
