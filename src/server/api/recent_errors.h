#pragma once

#include <cstdint>
#include <ctime>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "server/api/json_writer.h"
#include "server/api/route.h"

namespace foveal {

/// The latest errors that clients got, for the web page. A message may quote its request, so only
/// its *audience* is shown it; others see just the time, the route, the status and the type. Any
/// thread may call it.
class RecentErrors {
 public:
  /// The call's API key, or on a server without keys, its client's address.
  static std::string audience_of(const Call& call);

  /// `route` is a route's own path, never a client's text. Without `audience`, nobody sees the
  /// message.
  void add(std::string_view route, const ApiError& error, std::optional<std::string> audience);

  /// Writes the members `error_count` and `errors`, newest first.
  void write(JsonWriter& json, const std::string& audience) const;

 private:
  struct Entry {
    std::time_t time;
    std::string route;
    int status;
    std::string type;
    std::string message;
    std::optional<std::string> audience;
  };

  mutable std::mutex mutex_;
  std::deque<Entry> entries_;
  int64_t count_ = 0;
};

}  // namespace foveal
