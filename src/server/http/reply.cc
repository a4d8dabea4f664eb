#include "server/http/reply.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "base/log.h"

namespace foveal::http {
namespace {

void notify(const std::function<void()>& callback) {
  try {
    if (callback) callback();
  } catch (const std::exception& error) {
    log::error("cancelling a request failed: {}", error.what());
  }
}

bool announces_events(const Headers& headers) {
  return std::ranges::any_of(headers, [](const auto& header) {
    return equal_ignoring_case(header.first, "Content-Type") &&
           header.second.starts_with("text/event-stream");
  });
}

}  // namespace

Reply::Reply(Framing framing, Headers extra_headers, size_t max_unsent_bytes,
             std::function<void()> wake)
    : framing_(framing),
      extra_headers_(std::move(extra_headers)),
      max_unsent_bytes_(max_unsent_bytes),
      wake_(std::move(wake)) {}

std::shared_ptr<Responder> Reply::lend(const std::shared_ptr<Reply>& reply) {
  return {reply.get(), [reply](Responder*) { reply->abandon(); }};
}

void Reply::send(Response response) {
  std::function<void()> released;
  const std::lock_guard lock(mutex_);
  if (stage_ == Stage::kWaiting) released = answer(std::move(response));
}

void Reply::begin_stream(int status, Headers headers) {
  const std::lock_guard lock(mutex_);
  if (stage_ != Stage::kWaiting) return;
  if (framing_.http_1_0) framing_.keep_alive = false;
  has_events_ = announces_events(headers);
  headers.insert(headers.end(), extra_headers_.begin(), extra_headers_.end());
  unsent_ = format_stream_head(status, headers, framing_);
  status_ = status;
  stage_ = Stage::kStreaming;
  wake_once();
}

void Reply::write(std::string chunk) {
  const std::lock_guard lock(mutex_);
  if (stage_ != Stage::kStreaming) return;
  // A client is not behind just because one chunk is large.
  if (unsent_.size() <= max_unsent_bytes_ + largest_chunk_) {
    largest_chunk_ = std::max(largest_chunk_, chunk.size());
    append_chunk(unsent_, chunk, framing_);
    body_bytes_ += chunk.size();
  } else {
    // Leave the disconnect callback to `detach`: the caller may hold a lock that it takes.
    stage_ = Stage::kOverrun;
    std::string().swap(unsent_);
    woken_ = false;
  }
  wake_once();
}

void Reply::end() {
  std::function<void()> released;
  const std::lock_guard lock(mutex_);
  if (stage_ != Stage::kStreaming) return;
  if (!framing_.head_only && !framing_.http_1_0) unsent_ += kLastChunk;
  released = finish(Stage::kComplete);
}

void Reply::on_disconnect(std::function<void()> callback) {
  {
    const std::lock_guard lock(mutex_);
    if (!cancelled_) {
      if (is_open() || stage_ == Stage::kOverrun) std::swap(on_disconnect_, callback);
      return;
    }
  }
  notify(callback);
}

Reply::Progress Reply::take(std::string& out) {
  const std::lock_guard lock(mutex_);
  out = std::exchange(unsent_, {});
  woken_ = false;
  return {stage_, status_, framing_.keep_alive, body_bytes_};
}

Reply::Progress Reply::progress() {
  const std::lock_guard lock(mutex_);
  return {stage_, status_, framing_.keep_alive, body_bytes_};
}

std::string Reply::reason() {
  const std::lock_guard lock(mutex_);
  return reason_;
}

void Reply::make_last() {
  const std::lock_guard lock(mutex_);
  framing_.keep_alive = false;
}

void Reply::write_keep_alive() {
  const std::lock_guard lock(mutex_);
  if (stage_ != Stage::kStreaming || !has_events_) return;
  append_chunk(unsent_, ": keep-alive\n\n", framing_);
  wake_once();
}

void Reply::fail(Response response) {
  std::function<void()> callback;
  {
    const std::lock_guard lock(mutex_);
    if (!is_open()) return;
    callback = stage_ == Stage::kWaiting ? answer(std::move(response)) : finish(Stage::kAbandoned);
    cancelled_ = true;
  }
  notify(callback);
}

void Reply::detach() {
  std::function<void()> callback;
  {
    const std::lock_guard lock(mutex_);
    wake_ = nullptr;
    std::string().swap(unsent_);
    if (!is_open() && stage_ != Stage::kOverrun) return;
    callback = finish(Stage::kDetached);
    cancelled_ = true;
  }
  notify(callback);
}

void Reply::abandon() {
  std::function<void()> released;
  const std::lock_guard lock(mutex_);
  if (is_open()) released = finish(Stage::kAbandoned);
}

void Reply::wake_once() {
  if (wake_ && !std::exchange(woken_, true)) wake_();
}

std::function<void()> Reply::finish(Stage stage) {
  stage_ = stage;
  wake_once();
  return std::exchange(on_disconnect_, nullptr);
}

std::function<void()> Reply::answer(Response response) {
  response.headers.insert(response.headers.end(), extra_headers_.begin(), extra_headers_.end());
  unsent_ = format_response(response, framing_);
  status_ = response.status;
  body_bytes_ = response.body.size();
  reason_ = std::move(response.reason);
  return finish(Stage::kComplete);
}

}  // namespace foveal::http
