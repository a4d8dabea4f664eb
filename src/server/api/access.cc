#include "server/api/access.h"

#include <algorithm>

#include "base/error.h"
#include "server/api/errors.h"

namespace foveal {
namespace {

/// Probes and scrapers send no key. Nor can a browser, for the pages, which hold nothing private.
constexpr std::string_view kOpenPaths[] = {
    "/health", "/ping", "/metrics", "/load", "/version", "/", "/docs", "/docs/", "/openapi.json"};

}  // namespace

bool needs_no_key(std::string_view path) { return std::ranges::count(kOpenPaths, path) > 0; }

std::optional<http::Response> refuse_access(const http::Request& request, const ApiKeys& keys) {
  if (keys.find(request)) return std::nullopt;
  const ErrorShape shape = error_shape_of(request.path);
  // A preflight never carries a key, and the transport answers it.
  if (request.method == "OPTIONS") return std::nullopt;
  if (request.has_foreign_origin) {
    const ApiError error{
        .status = 403,
        .message = fmt::format("web pages of the origin {} may not call this server; add it to "
                               "--allowed-origins, or send a key that was given to --api-key",
                               quote(*request.header("Origin")))};
    return http::Response{
        403, {{"Content-Type", "application/json"}}, error.json(shape), error.message};
  }
  if (keys.empty() || needs_no_key(request.path)) return std::nullopt;
  const ApiError error{.status = 401,
                       .message = "x-api-key must hold a key that was given to --api-key"};
  return http::Response{
      401,
      {{"WWW-Authenticate", "Bearer"}, {"Content-Type", "application/json"}},
      shape == ErrorShape::kAnthropic ? error.json(shape) : R"({"error":"Unauthorized"})",
      "the request has no key that was given to --api-key"};
}

}  // namespace foveal
