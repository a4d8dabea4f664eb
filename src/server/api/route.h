#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "server/api/body.h"
#include "server/api/exchange.h"

namespace foveal {

/// One HTTP request, and the connection that its response goes to.
struct Call {
  http::Request request;
  Exchange exchange;
  std::string id;                              // The client's header, or else a new one.
  std::string caller;                          // Tells API keys apart; empty where none is set.
  std::string parameter;                       // What stands for the `{name}` in the route's path.
  std::shared_ptr<Cancellation> cancellation;  // Set only for routes that read a body.
};

/// A method and a path, how to answer them, and what /openapi.json says of them.
struct Route {
  std::string_view method;
  /// It may hold one `{name}`, which matches a segment. `{model}` also takes slashes.
  std::string_view path;
  std::string_view summary;
  std::string_view request;  // A schema of web/schemas.json; empty if there is no body.
  std::string_view reply;    // The same, or a media type such as "text/html"; empty for no body.
  bool may_stream = false;
  std::string_view disabled;  // If the route is turned off: the setting that it needs.

  /// A route has either `answer`, which runs on the network thread, or `work`, which reads the body
  /// on a text thread. What they throw is sent as an error.
  std::function<void(Call&)> answer;
  std::function<void(Call&, Body&)> work;

  /// If `asked` is this route's path, returns its parameter, unescaped; empty if it has none.
  std::optional<std::string> match(std::string_view asked) const;
};

}  // namespace foveal
