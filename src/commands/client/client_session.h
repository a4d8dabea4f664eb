#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "cli/settings.h"
#include "commands/client/api_client.h"

namespace foveal::cli {

/// The flags that `foveal chat` and `foveal complete` share.
FlagGroup client_flags();

/// The client for `--url` and `--api-key`. Throws UsageError.
ApiClient connect_client(const Settings& settings);

/// What those two commands have in common: the server, printing replies, and the loop over input.
class ClientSession {
 public:
  /// Finds the model, unless it was named. Throws Error. `settings` must outlive it.
  explicit ClientSession(const Settings& settings);

  /// Sends a request with these JSON members, and prints its reply. Returns the text
  /// without its reasoning, or nothing if Ctrl-C cut it short. Throws Error.
  std::optional<std::string> ask(std::string_view route, std::string_view members);

  /// Gives `on_line` each line of input until it returns false, or else only `--quick`, and returns
  /// the exit status. An error ends the session unless a person is typing.
  int run(std::string_view greeting, const std::function<bool(const std::string&)>& on_line);

 private:
  const Settings* settings_;
  std::optional<int> max_tokens_;
  ApiClient client_;
  std::string model_;
  int signal_status_ = 0;  // Set by a signal that ends the session.
};

}  // namespace foveal::cli
