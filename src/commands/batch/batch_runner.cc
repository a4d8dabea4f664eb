#include "commands/batch/batch_runner.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <utility>
#include <vector>

#include "base/error.h"
#include "commands/batch/result_line.h"
#include "server/api/errors.h"

namespace foveal::cli {
namespace {

constexpr std::string_view kBatchUrls[] = {
    "/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages", "/v1/embeddings",
    "/v1/rerank",           "/v2/rerank",      "/rerank",       "/v1/score",    "/score"};
constexpr int kReadyRequests = 256;
constexpr size_t kMaxHeldBytes = size_t{1} << 30;  // Of open requests and unsaved results.
constexpr std::chrono::milliseconds kBatchPollInterval{20};

http::Response error_response(int status, std::string param, std::string message) {
  const ApiError error{.status = status, .message = std::move(message), .param = std::move(param)};
  return {.status = status, .body = error.json()};
}

}  // namespace

/// The requests that were submitted and are not yet saved.
struct BatchRunner::Window {
  struct Result {
    int64_t index = 0;
    std::string line;
    bool succeeded = false;
  };

  std::mutex mutex;
  std::condition_variable changed;
  std::vector<Result> finished;
  int open = 0;
  size_t held_bytes = 0;
};

/// Stands in for a client's connection.
class BatchRunner::Answer final : public http::Responder {
 public:
  Answer(std::shared_ptr<Window> window, const BatchRequest& request)
      : window_(std::move(window)),
        index_(request.index),
        fingerprint_(request.fingerprint),
        custom_id_(request.custom_id),
        bytes_(request.body.size()) {
    const std::lock_guard lock(window_->mutex);
    ++window_->open;
    window_->held_bytes += bytes_;
  }

  ~Answer() override {
    if (!answered_) send(error_response(500, "", "the request ended without a reply"));
  }

  void send(http::Response response) override {
    std::string line = write_result_line(custom_id_, fingerprint_, response);
    const std::lock_guard lock(window_->mutex);
    if (std::exchange(answered_, true)) return;
    window_->held_bytes = window_->held_bytes - bytes_ + line.size();
    window_->finished.push_back({index_, std::move(line), response.status == 200});
    --window_->open;
    window_->changed.notify_one();
  }

  // Streams are refused before they are submitted, and this client never leaves.
  void begin_stream(int /*status*/, http::Headers /*headers*/) override {}
  void write(std::string /*chunk*/) override {}
  void end() override {}
  void on_disconnect(std::function<void()> /*callback*/) override {}

 private:
  std::shared_ptr<Window> window_;
  int64_t index_;
  uint64_t fingerprint_;
  std::string custom_id_;
  size_t bytes_;
  bool answered_ = false;
};

BatchRunner::BatchRunner(const Engine& engine, const http::Handler& api,
                         std::optional<int> max_inflight)
    : engine_(&engine),
      api_(&api),
      max_inflight_(max_inflight),
      window_(std::make_shared<Window>()) {}

void BatchRunner::run(BatchInput& input, BatchOutput& output, BatchProgress& progress,
                      const StopSignals& signals) {
  const int64_t skipped = output.succeeded();
  for (int64_t next = 0; output.missing() > 0;) {
    while (next < input.size() && output.has(next)) ++next;
    if (next < input.size() && has_room()) {
      submit(input.read(next++));
    } else {
      std::unique_lock lock(window_->mutex);
      window_->changed.wait_for(lock, kBatchPollInterval,
                                [&] { return !window_->finished.empty(); });
    }
    save_finished(output, signals);
    output.flush();
    progress.update(output.succeeded() - skipped + output.failed(), output.failed());
  }
}

void BatchRunner::save_finished(BatchOutput& output, const StopSignals& signals) {
  std::vector<Window::Result> results;
  {
    const std::lock_guard lock(window_->mutex);
    results.swap(window_->finished);
    for (const Window::Result& result : results) window_->held_bytes -= result.line.size();
  }
  // After a signal or an engine failure, failed requests are not saved: that may be their cause.
  const bool interrupted = signals.received() != 0;
  const std::optional<std::string> failure = engine_->failure();
  for (const Window::Result& result : results) {
    if (result.succeeded || !(interrupted || failure)) {
      output.save(result.index, result.line, result.succeeded);
    }
  }
  if (interrupted) throw Error("interrupted");
  if (failure) throw Error("the engine stopped: {}", *failure);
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
