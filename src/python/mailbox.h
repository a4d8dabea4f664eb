#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "chat/cancellation.h"
#include "chat/output/reply.h"

namespace foveal::python {

/// What has happened to one request since its caller last looked.
struct PendingEvent {
  std::optional<PreparedPrompt> prompt;  // It was accepted.
  std::map<int, ChoiceDelta> choices;    // Sums of deltas, by index.
  std::optional<Usage> usage;            // It finished,
  std::chrono::steady_clock::time_point finish_time;
  std::exception_ptr error;  // or it failed.
};

/// Holds the events of requests until Python collects them, so that no thread of the engine ever
/// waits for the interpreter. Any thread may call it. It must outlive its listeners.
class Mailbox {
 public:
  using PendingEvents = std::map<int64_t, PendingEvent>;

  /// Makes the listener for a request with one prompt. Unless `streams`, its choices are held back
  /// until it ends.
  std::shared_ptr<ReplyListener> open(int64_t id, bool streams,
                                      std::shared_ptr<Cancellation> cancellation);

  /// Does nothing if the request has ended.
  void cancel(int64_t id);

  /// Waits until there is an event, or the mailbox is closed.
  PendingEvents take();
  void close();

 private:
  class Listener;

  void post(int64_t id, PendingEvent news);

  std::mutex mutex_;
  std::condition_variable changed_;
  PendingEvents queued_;
  std::map<int64_t, std::shared_ptr<Cancellation>> open_;
  bool closed_ = false;
};

}  // namespace foveal::python
