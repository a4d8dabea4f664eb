// An input is a byte that chooses the route, then a request's body. It takes the whole path from
// the routes to the engine, which checks it as usual but makes its reply up.

#include <future>
#include <nlohmann/json.hpp>

#include "base/worker_pool.h"
#include "server/api/api.h"
#include "tests/fuzz/harness.h"

namespace foveal::fuzz {
namespace {

constexpr const char* kPaths[] = {"/v1/chat/completions",
                                  "/v1/completions",
                                  "/v1/responses",
                                  "/v1/messages",
                                  "/v1/messages/count_tokens",
                                  "/tokenize",
                                  "/detokenize",
                                  "/invocations",
                                  "/v1/chat/completions/batch",
                                  "/v1/responses/input_tokens",
                                  "/v1/embeddings",
                                  "/v1/score",
                                  "/v1/rerank"};

class InstantEngine final : public Engine {
 public:
  explicit InstantEngine(PoolingOptions::Task task = PoolingOptions::Task::kAuto)
      : real_(Engine::load(options(task))) {}

  const ModelInfo& info() const override { return real_->info(); }
  void validate(const Prompt& prompt, const SamplingParams& params) const override {
    real_->validate(prompt, params);
  }
  void require_room(int64_t /*sequences*/, int64_t /*pending*/) override {}
  void cancel(RequestId /*id*/) override {}
  void stop() override {}
  bool reset_prefix_cache() override { return true; }
  std::optional<std::string> failure() const override { return std::nullopt; }
  SchedulerStats stats() const override { return {}; }

  std::vector<RequestId> submit(std::vector<Submission> submissions) override {
    std::vector<RequestId> ids;
    for (const Submission& submission : submissions)
      validate(*submission.prompt, submission.params);
    for (Submission& submission : submissions) {
      ids.push_back(++last_id_);
      thread_.post([id = ids.back(), submission = std::move(submission)] {
        submission.sink(reply_to(id, *submission.prompt, submission.params));
      });
    }
    return ids;
  }

 private:
  static EngineOptions options(PoolingOptions::Task task) {
    EngineOptions options{.model = fixture_folder(), .dummy_weights = true, .device = Device::kCpu};
    options.cpu_threads = 1;
    options.max_model_len = 512;
    options.kv_cache_memory_bytes = 8 << 20;
    options.priority_scheduling = true;
    options.pooling.task = task;
    if (task == PoolingOptions::Task::kScore) {
      options.hf_overrides = R"({"classifier_from_token": ["a", "b"]})";
    }
    return options;
  }

  /// It repeats the start of the prompt.
  static RequestUpdate reply_to(RequestId id, const Prompt& prompt, const SamplingParams& params) {
    const auto logprobs_of = [](TokenId token, int count) {
      return Logprobs{{token, -1}, 1, std::vector<Logprobs::Entry>(count, {token, -1})};
    };
    RequestUpdate update{.id = id, .finish = FinishReason::kLength};
    if (params.pools) update.pooled = {1, static_cast<float>(prompt.size())};
    for (int i = 0; i < prompt.size(); ++i) {
      const TokenId token = prompt.tokens[i];
      if (i > 0 && params.prompt_logprobs) {
        update.prompt_logprobs.push_back(logprobs_of(token, *params.prompt_logprobs));
      }
      if (i >= std::min(params.max_tokens, 8)) continue;
      update.tokens.push_back(token);
      if (params.logprobs) update.logprobs.push_back(logprobs_of(token, *params.logprobs));
    }
    return update;
  }

  std::unique_ptr<Engine> real_;
  std::atomic<RequestId> last_id_ = 0;
  WorkerPool thread_{"engine", 1};
};

/// Hands the response over when the server lets go of it.
class Recorder final : public http::Responder {
 public:
  struct Record {
    http::Response response;
    bool is_stream = false;
    int endings = 0;
  };

  ~Recorder() override { done_.set_value(std::move(record_)); }

  std::future<Record> record() { return done_.get_future(); }

  void send(http::Response response) override {
    record_.response = std::move(response);
    end();
  }
  void begin_stream(int status, http::Headers /*headers*/) override {
    record_.response.status = status;
    record_.is_stream = true;
  }
  void write(std::string chunk) override { record_.response.body += chunk; }
  void end() override { ++record_.endings; }
  void on_disconnect(std::function<void()> /*callback*/) override {}

 private:
  Record record_;
  std::promise<Record> done_;
};

ChatOptions chat_options() {
  ChatOptions options;
  options.output.tool_call_parser = "hermes";
  options.output.reasoning_parser = "qwen3";
  options.output.enable_auto_tool_choice = true;
  options.logging.stats_interval = {};
  options.media_access.domains = {"/"};  // No host has this name, so nothing is fetched.
  options.image_decoding.max_pixels = 1 << 14;
  options.media_threads = 1;
  options.mm_processor_cache_bytes = 1 << 20;
  options.max_n = 4;
  return options;
}

bool is_json_object(std::string_view text) { return text.starts_with('{') && Json::accept(text); }

bool is_stream_of_json(std::string_view events) {
  constexpr std::string_view kData = "data: ";
  if (!events.ends_with("\n\n")) return false;
  for (std::string_view line; !events.empty(); events.remove_prefix(line.size() + 1)) {
    line = events.substr(0, events.find('\n'));
    if (line.empty() || line.starts_with("event: ") || line == "data: [DONE]") continue;
    if (!line.starts_with(kData) || !is_json_object(line.substr(kData.size()))) return false;
    if (line.starts_with(R"(data: {"error")")) return false;
  }
  return true;
}

template <PoolingOptions::Task kTask>
const http::Handler& api_of_model() {
  static InstantEngine engine(kTask);
  static const http::Handler api = make_api(engine, chat_options(), {.served_model_names = {"m"}});
  return api;
}

const http::Handler& api_for(std::string_view path) {
  using enum PoolingOptions::Task;
  if (path == "/v1/rerank") return api_of_model<kScore>();
  if (path == "/v1/embeddings" || path == "/v1/score") return api_of_model<kEmbed>();
  return api_of_model<kAuto>();
}

}  // namespace

void test_input(std::string_view input) {
  if (input.empty()) return;
  const char* path = kPaths[static_cast<uint8_t>(input[0] - '0') % std::size(kPaths)];

  auto recorder = std::make_shared<Recorder>();
  std::future<Recorder::Record> record = recorder->record();
  api_for(path).handle({.method = "POST", .path = path, .body = std::string(input.substr(1))},
                       std::move(recorder));

  // One well-formed answer, which never blames the server.
  const auto [response, is_stream, endings] = record.get();
  const bool is_well_formed =
      is_stream ? is_stream_of_json(response.body) : is_json_object(response.body);
  if (endings != 1 || response.status >= 500 || !is_well_formed) {
    throw InternalError("status {}, ended {} times: {}", response.status, endings,
                        quote(response.body, 2000));
  }
}

}  // namespace foveal::fuzz
