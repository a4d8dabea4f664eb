#pragma once

#include <optional>

#include "server/api/api_keys.h"
#include "server/http/http_server.h"

namespace foveal {

bool needs_no_key(std::string_view path);

/// The refusal of a request that has no valid key: 403 if another site's web page sent it, and
/// otherwise 401 if its route needs a key. It reads only the headers.
std::optional<http::Response> refuse_access(const http::Request& request, const ApiKeys& keys);

}  // namespace foveal
