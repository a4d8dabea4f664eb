#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "media/source/media_source.h"

namespace foveal {

/// Fetches `http(s):` URLs, any number at once, on one thread of its own. A host that is silent or
/// slow costs a socket and holds up nothing else.
class Downloads {
 public:
  /// One URL to fetch. Its callbacks run on the download thread, so they must be brief.
  struct Order {
    std::string_view url;
    MediaAccess access;
    std::string_view timeout_variable;  // What sets `access.timeout`, for messages.

    /// Asked about 20 times a second.
    std::function<bool()> cancelled;

    /// Asked before more bytes are kept. After false, the download and its clock stand still until
    /// some thread calls `granted`. What it throws ends the download.
    std::function<bool(uint64_t bytes, std::function<void()> granted)> reserve_bytes;

    /// Called once, with the bytes or else an error like those of `read_data_url`. It must not
    /// throw.
    std::function<void(std::string bytes, std::exception_ptr error)> done;
  };

  Downloads();

  /// Drops what is open, without calling `done`. No `granted` may be called afterwards.
  ~Downloads();

  /// Any thread may call it. A URL that is malformed or not allowed throws RequestError at once.
  void start(Order order);

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace foveal
