#include "commands/batch/batch_runner.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "server/api/errors.h"
#include "server/api/json_writer.h"
#include "server/api/new_id.h"

namespace foveal::cli {
namespace {

constexpr std::string_view kBatchUrls[] = {"/v1/chat/completions", "/v1/completions",
                                           "/v1/responses", "/v1/messages"};
constexpr int kReadyRequests = 256;
constexpr size_t kMaxHeldBytes = size_t{1} << 30;  // Of open requests and unwritten results.
constexpr std::chrono::milliseconds kBatchPollInterval{20};

http::Response error_response(int status, std::string param, std::string message) {
  const ApiError error{.status = status, .message = std::move(message), .param = std::move(param)};
  return {.status = status, .body = error.json()};
}

std::string result_line(std::string_view custom_id, const http::Response& response) {
  const auto header =
      std::ranges::find(response.headers, "X-Request-Id", &http::Headers::value_type::first);
  const std::string id = header == response.headers.end() ? new_id() : header->second;
  const bool ok = response.status == 200;
  std::string line;
  JsonWriter json(line);
  json.begin_object().key("id").text("batch_req_" + id).key("custom_id").text(custom_id);
  json.key("response").begin_object().key("status_code").integer(response.status);
  json.key("request_id").text(id).key("body");
  ok ? json.raw(response.body) : json.null();
  json.end_object().key("error");
  ok ? json.null() : json.raw(response.body);
  json.end_object();
  // JSON has a raw line break only between values, as in arguments that a model wrote.
  std::ranges::replace_if(line, [](char c) { return c == '\n' || c == '\r'; }, ' ');
  return line + '\n';
}

}  // namespace

/// The requests from the first unwritten one to the last submitted.
struct BatchRunner::Window {
  struct Slot {
    int64_t line = 0;
    std::string result;  // Empty until it has come.
  };

  bool has_result() const { return !slots.empty() && !slots.front().result.empty(); }

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Slot> slots;
  int open = 0;
  size_t held_bytes = 0;
  int64_t answered = 0;
  int64_t failed = 0;
};

/// Stands in for a client's connection.
class BatchRunner::Answer final : public http::Responder {
 public:
  Answer(std::shared_ptr<Window> window, const BatchRequest& request)
      : window_(std::move(window)), custom_id_(request.custom_id), bytes_(request.body.size()) {
    const std::lock_guard lock(window_->mutex);
    slot_ = &window_->slots.emplace_back(Window::Slot{.line = request.line});
    ++window_->open;
    window_->held_bytes += bytes_;
  }

  ~Answer() override {
    if (slot_) send(error_response(500, "", "the request ended without a reply"));
  }

  void send(http::Response response) override {
    std::string result = result_line(custom_id_, response);
    const std::lock_guard lock(window_->mutex);
    if (!slot_) return;
    window_->held_bytes = window_->held_bytes - bytes_ + result.size();
    std::exchange(slot_, nullptr)->result = std::move(result);
    --window_->open;
    ++window_->answered;
    if (response.status != 200) ++window_->failed;
    window_->changed.notify_one();
  }

  // Streams are refused before they are submitted, and this client never leaves.
  void begin_stream(int /*status*/, http::Headers /*headers*/) override {}
  void write(std::string /*chunk*/) override {}
  void end() override {}
  void on_disconnect(std::function<void()> /*callback*/) override {}

 private:
  std::shared_ptr<Window> window_;
  std::string custom_id_;
  size_t bytes_;
  Window::Slot* slot_;  // Null once answered.
};

BatchRunner::BatchRunner(const Engine& engine, const http::Handler& api,
                         std::optional<int> max_inflight)
    : engine_(&engine),
      api_(&api),
      max_inflight_(max_inflight),
      window_(std::make_shared<Window>()) {}

void BatchRunner::run(BatchInput& input, BatchOutput& output, BatchProgress& progress,
                      const StopSignals& signals) {
  for (int64_t submitted = 0; written_ < input.size();) {
    const bool submits = submitted < input.size() && has_room();
    if (submits) {
      submit(*input.next());
      ++submitted;
    }

    std::unique_lock lock(window_->mutex);
    if (!submits && !window_->has_result()) window_->changed.wait_for(lock, kBatchPollInterval);
    std::optional<Window::Slot> done;
    if (window_->has_result()) {
      done = std::move(window_->slots.front());
      window_->slots.pop_front();
      window_->held_bytes -= done->result.size();
    }
    const auto [answered, failed] = std::pair(window_->answered, window_->failed);
    lock.unlock();

    // Either one may be why a request failed, which then does not count as its result.
    if (signals.received()) throw Error("interrupted");
    if (const auto failure = engine_->failure()) throw Error("the engine stopped: {}", *failure);
    if (done) {
      output.write_line(done->result);
      ++written_;
      last_written_line_ = done->line;
    }
    progress.update(answered, failed);
  }
}

int64_t BatchRunner::failed() const {
  const std::lock_guard lock(window_->mutex);
  return window_->failed;
}

bool BatchRunner::has_room() const {
  const int most = max_inflight_ ? *max_inflight_ : engine_->stats().running + kReadyRequests;
  const std::lock_guard lock(window_->mutex);
  return window_->open < most && window_->held_bytes < kMaxHeldBytes;
}

void BatchRunner::submit(BatchRequest request) {
  auto answer = std::make_shared<Answer>(window_, request);
  if (std::ranges::find(kBatchUrls, request.url) == std::end(kBatchUrls)) {
    return answer->send(
        error_response(400, "url",
                       fmt::format("url: must be one of {}, not {}", fmt::join(kBatchUrls, ", "),
                                   quote(request.url))));
  }
  if (request.asks_for_stream) {
    return answer->send(error_response(400, "stream", "stream: must be false in a batch"));
  }
  api_->handle({.method = "POST", .path = std::move(request.url), .body = std::move(request.body)},
               std::move(answer));
}

}  // namespace foveal::cli
