#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace foveal::net {

/// Reads server-sent events from a body that arrives in pieces cut anywhere.
class EventStream {
 public:
  /// Takes an event's data, with its lines joined by newlines. Its other fields are dropped.
  using OnData = std::function<void(std::string_view)>;

  /// Reports each event that `bytes` completes. Throws Failure if one passes 64 MiB.
  void feed(std::string_view bytes, const OnData& on_data);

  /// Reports a last event that the server did not close with a blank line.
  void finish(const OnData& on_data) { feed("\n\n", on_data); }

 private:
  void take_line(std::string_view line, const OnData& on_data);

  std::string line_;  // The start of a line whose end has not come.
  std::string data_;  // Each line is followed by a newline.
};

}  // namespace foveal::net
