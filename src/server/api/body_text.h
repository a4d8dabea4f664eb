#pragma once

#include <string>

#include "server/http/http_server.h"

namespace foveal {

/// Takes the body out of `request`, as UTF-8 if it came as UTF-16, which Windows' shells write.
/// Throws RequestError for a compressed one.
std::string take_body_text(http::Request& request);

}  // namespace foveal
