#pragma once

#include <optional>

#include "server/http/http_server.h"

namespace foveal::http {

/// Whether `request` has an `Origin` that is neither allowed nor the server's own, which `Host`
/// names. For a loopback peer, to defeat DNS rebinding, the server's own is instead a loopback host
/// that matches `Host` or has `port`, the one listened on.
bool has_foreign_origin(const CorsOptions& cors, const Request& request, int port);

/// Returns the whole reply if `request` is a CORS preflight, and otherwise nothing.
std::optional<Response> answer_preflight(const CorsOptions& cors, const Request& request);

/// Returns the headers that let a web page read the reply to `request`; none for a preflight.
Headers cors_headers(const CorsOptions& cors, const Request& request);

}  // namespace foveal::http
