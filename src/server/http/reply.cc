#include "server/http/reply.h"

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

}  // namespace

Reply::Reply(Framing framing, size_t max_unsent_bytes, std::function<void()> wake)
    : framing_(framing), max_unsent_bytes_(max_unsent_bytes), wake_(std::move(wake)) {}

std::shared_ptr<Responder> Reply::lend(const std::shared_ptr<Reply>& reply) {
  return {reply.get(), [reply](Responder*) { reply->abandon(); }};
}

void Reply::send(Response response) {
  std::function<void()> released;
  const std::lock_guard lock(mutex_);
  if (stage_ == Stage::kWaiting) released = answer(response);
}

void Reply::begin_stream(int status, Headers headers) {
  const std::lock_guard lock(mutex_);
  if (stage_ != Stage::kWaiting) return;
  if (framing_.http_1_0) framing_.keep_alive = false;
  unsent_ = format_stream_head(status, headers, framing_);
  status_ = status;
  stage_ = Stage::kStreaming;
  wake_once();
}

void Reply::write(std::string chunk) {
  const std::lock_guard lock(mutex_);
  if (stage_ != Stage::kStreaming) return;
  if (unsent_.size() <= max_unsent_bytes_) {
    append_chunk(unsent_, chunk, framing_);
  } else {
    // The callback waits for `detach`: the caller may hold a lock that the callback takes.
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
  return {stage_, status_, framing_.keep_alive};
}

Reply::Progress Reply::progress() {
  const std::lock_guard lock(mutex_);
  return {stage_, status_, framing_.keep_alive};
}

void Reply::fail(const Response& response) {
  std::function<void()> callback;
  {
    const std::lock_guard lock(mutex_);
    if (!is_open()) return;
    callback = stage_ == Stage::kWaiting ? answer(response) : finish(Stage::kAbandoned);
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

std::function<void()> Reply::answer(const Response& response) {
  unsent_ = format_response(response, framing_);
  status_ = response.status;
  return finish(Stage::kComplete);
}

}  // namespace foveal::http
