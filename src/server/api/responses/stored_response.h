#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "chat/cancellation.h"
#include "server/api/exchange.h"
#include "server/api/responses/responses.h"

namespace foveal {

/// One response in the ResponseStore, from its request's arrival on. Any thread may call it.
class StoredResponse {
 public:
  using Text = std::shared_ptr<const std::string>;
  using Keep = std::function<Text(std::string)>;

  /// A link of a conversation: one request's input, or one response's output.
  struct Turn {
    Turn(std::shared_ptr<Turn> earlier, Text list);
    ~Turn();

    std::shared_ptr<Turn> previous;
    Text items;      // A JSON list.
    uint64_t bytes;  // With those of all earlier turns.
  };

  /// `input` ends the conversation so far. `keep` makes a text count against the store.
  /// `cancellation` is null unless the response runs in the background.
  StoredResponse(std::shared_ptr<Turn> input, Keep keep, std::shared_ptr<Cancellation> cancellation,
                 bool keeps_events);

  bool has_ended() const { return has_ended_; }

  void update(ResponseState state);
  /// Takes whole events of a background stream, and passes them on to those who follow it.
  void add_events(std::string_view events);
  /// Call it once nothing more will come.
  void end();

  /// The items of the whole conversation, as a list. Throws RequestError while it is running.
  std::shared_ptr<const Json> conversation(std::shared_ptr<Turn>& last) const;

  /// Its output items, as a JSON list; null until it has ended.
  Text output() const;

  /// Each of these answers `exchange`, or throws RequestError.
  void send_object(const Exchange& exchange) const;
  void send_events(const Exchange& exchange, int64_t starting_after);
  void cancel(const Exchange& exchange);

  /// Stops it if it runs in the background.
  void stop() const;

 private:
  struct Follower {
    Exchange exchange;
    int64_t starting_after;
    std::shared_ptr<Cancellation> has_left;
  };

  const Keep keep_;
  const std::shared_ptr<Cancellation> cancellation_;
  const bool keeps_events_;
  std::atomic<bool> has_ended_ = false;

  mutable std::mutex mutex_;
  std::shared_ptr<Turn> last_turn_;
  std::string_view status_ = "in_progress";
  Text object_;               // Null until it is first written.
  std::vector<Text> events_;  // By sequence number.
  std::vector<Follower> followers_;
  std::vector<Exchange> cancellers_;  // They wait for its end.
};

}  // namespace foveal
