#pragma once

#include <optional>

#include "server/http/http_server.h"

namespace foveal::http {

/// Whether `request` has an `Origin` that is neither allowed nor the server's own. The server's own
/// is the one that `Host` names. Any site can point its name at 127.0.0.1, so for a `peer` on
/// loopback it must also be localhost or one of its addresses. `port` is the one listened on.
bool has_foreign_origin(const CorsOptions& cors, const Request& request, int port);

/// The whole reply to `request`, if it is a browser's preflight.
std::optional<Response> answer_preflight(const CorsOptions& cors, const Request& request);

/// What the reply to `request` must carry for a page to read it. Nothing for a preflight.
Headers cors_headers(const CorsOptions& cors, const Request& request);

}  // namespace foveal::http
