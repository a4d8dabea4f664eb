#include "base/log_stream.h"

#include <fmt/format.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <csignal>
#include <utility>

#include "base/system.h"

namespace foveal::log {
namespace {

constexpr int kSenderPollMs = 100;

/// Whether a write would return without blocking, even if only to fail.
bool takes_a_write(int descriptor, int patience_ms) {
  pollfd watched{.fd = descriptor, .events = POLLOUT};
  return poll(&watched, 1, patience_ms) > 0;
}

size_t count_lines(std::string_view text) { return std::ranges::count(text, '\n'); }

}  // namespace

Stream::~Stream() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  if (sender_.joinable()) sender_.join();
}

void Stream::write(std::string_view line) {
  const std::lock_guard lock(mutex_);
  if (backlog_.size() >= max_backlog_bytes_) {
    ++dropped_;
    return;
  }
  const size_t dropped = std::exchange(dropped_, 0);
  if (dropped > 0) {
    backlog_ += fmt::format("{}warning: {} lines were dropped, as the log was full or not read\n",
                            in_line_ && backlog_.empty() ? "\n" : "", dropped);
  }
  backlog_ += line;
  send_what_fits();
  if (dropped > 0 && dropped_ > 0) dropped_ = dropped + count_lines(line);  // It still fails.
  if (backlog_.empty()) return;
  if (!sender_.joinable()) sender_ = std::thread([this] { send_backlog(); });
  changed_.notify_all();
}

void Stream::flush(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, patience, [&] { return backlog_.empty(); });
}

/// Sends as much of the backlog as it can without blocking. Other processes share the descriptor,
/// so it cannot be made non-blocking; but a pipe that polls as ready takes PIPE_BUF bytes without
/// waiting.
void Stream::send_what_fits() {
  std::string_view rest = backlog_;
  while (!rest.empty() && takes_a_write(descriptor_, 0)) {
    const ssize_t sent = ::write(descriptor_, rest.data(), std::min<size_t>(rest.size(), PIPE_BUF));
    if (sent < 0 && (errno == EINTR || errno == EAGAIN)) break;
    if (sent <= 0) {
      dropped_ += count_lines(std::exchange(rest, {}));
    } else {
      in_line_ = rest[sent - 1] != '\n';
      rest.remove_prefix(sent);
    }
  }
  backlog_.erase(0, backlog_.size() - rest.size());
}

void Stream::send_backlog() {
  name_thread("foveal-log");
  sigset_t signals;
  sigfillset(&signals);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return stopping_ || !backlog_.empty(); });
    if (stopping_) return;
    lock.unlock();
    takes_a_write(descriptor_, kSenderPollMs);
    lock.lock();
    send_what_fits();
    if (backlog_.empty()) changed_.notify_all();
  }
}

}  // namespace foveal::log
