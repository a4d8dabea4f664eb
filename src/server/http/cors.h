#pragma once

#include <optional>

#include "server/http/http_server.h"

namespace foveal::http {

/// The whole reply to `request`, if it is a browser's preflight.
std::optional<Response> answer_preflight(const CorsOptions& cors, const Request& request);

/// What the reply to `request` must carry for a page to read it. Nothing for a preflight.
Headers cors_headers(const CorsOptions& cors, const Request& request);

}  // namespace foveal::http
