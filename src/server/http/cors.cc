#include "server/http/cors.h"

#include <arpa/inet.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "server/http/wire.h"

namespace foveal::http {
namespace {

constexpr const char* kAllowOrigin = "Access-Control-Allow-Origin";
constexpr const char* kAllowCredentials = "Access-Control-Allow-Credentials";
constexpr const char* kRequestMethod = "Access-Control-Request-Method";

bool lists(const std::vector<std::string>& list, std::string_view item) {
  return std::ranges::find(list, item) != list.end();
}

bool is_preflight(const Request& request) {
  return request.method == "OPTIONS" && request.header("Origin") && request.header(kRequestMethod);
}

/// Returns the Allow-Origin value, if `origin` is allowed. Browsers reject "*" with credentials.
std::optional<std::string_view> granted_origin(const CorsOptions& cors, std::string_view origin) {
  if (lists(cors.origins, "*")) return cors.credentials ? origin : "*";
  return lists(cors.origins, origin) ? std::optional(origin) : std::nullopt;
}

/// Whether every name in the comma-separated list `asked` is allowed.
bool allows_all(const std::set<std::string>& allowed, std::string_view asked) {
  for (size_t start = 0; (start = asked.find_first_not_of(", \t")) != std::string_view::npos;) {
    const std::string_view name = asked.substr(start, asked.find_first_of(", \t", start) - start);
    const auto same = [&](const std::string& other) { return equal_ignoring_case(name, other); };
    if (std::ranges::none_of(allowed, same)) return false;
    asked.remove_prefix(start + name.size());
  }
  return true;
}

/// The host of "host" or "host:port". An IPv6 address keeps its brackets.
std::string_view host_of(std::string_view authority) {
  return authority.ends_with(']') ? authority : authority.substr(0, authority.rfind(':'));
}

bool is_loopback_host(std::string_view host) {
  in_addr address{};
  if (inet_pton(AF_INET, std::string(host).c_str(), &address) == 1) {
    return ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  }
  return host == "[::1]" || equal_ignoring_case(host, "localhost");
}

bool is_own_origin(std::string_view origin, const Request& request, int port) {
  // Either scheme will do, since a proxy in front may be the one that speaks TLS.
  const bool is_https = origin.starts_with("https://");
  if (!is_https && !origin.starts_with("http://")) return false;
  const std::string_view authority = origin.substr(origin.find("//") + 2);
  const bool matches_host = equal_ignoring_case(authority, request.header("Host").value_or("/"));
  if (!is_loopback_host(host_of(request.peer))) return matches_host;
  const std::string_view host = host_of(authority);
  const bool matches_port = authority == host ? port == (is_https ? 443 : 80)
                                              : authority == fmt::format("{}:{}", host, port);
  return is_loopback_host(host) && (matches_port || matches_host);
}

}  // namespace

bool has_foreign_origin(const CorsOptions& cors, const Request& request, int port) {
  const std::optional<std::string_view> origin = request.header("Origin");
  return origin && !granted_origin(cors, *origin) && !is_own_origin(*origin, request, port);
}

std::optional<Response> answer_preflight(const CorsOptions& cors, const Request& request) {
  if (!is_preflight(request)) return std::nullopt;
  Headers headers = {{"Content-Type", "text/plain; charset=utf-8"},
                     {"Vary",
                      "Origin, Access-Control-Request-Method, Access-Control-Request-Headers, "
                      "Access-Control-Request-Private-Network"},
                     {"Access-Control-Max-Age", "600"}};
  if (cors.credentials) headers.emplace_back(kAllowCredentials, "true");
  std::vector<std::string_view> refused;

  if (const auto origin = granted_origin(cors, *request.header("Origin"))) {
    headers.emplace_back(kAllowOrigin, *origin);
  } else {
    refused.emplace_back("origin");
  }

  std::vector<std::string> methods = cors.methods;
  if (lists(methods, "*")) methods = {"DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT"};
  headers.emplace_back("Access-Control-Allow-Methods", fmt::to_string(fmt::join(methods, ", ")));
  if (!lists(methods, *request.header(kRequestMethod))) refused.emplace_back("method");

  const auto asked = request.header("Access-Control-Request-Headers");
  if (!lists(cors.headers, "*")) {
    std::set<std::string> names = {"Accept", "Accept-Language", "Content-Language", "Content-Type"};
    names.insert(cors.headers.begin(), cors.headers.end());
    headers.emplace_back("Access-Control-Allow-Headers", fmt::to_string(fmt::join(names, ", ")));
    if (asked && !allows_all(names, *asked)) refused.emplace_back("headers");
  } else if (asked) {
    headers.emplace_back("Access-Control-Allow-Headers", *asked);
  }

  if (request.header("Access-Control-Request-Private-Network")) {
    refused.emplace_back("private-network");
  }
  if (refused.empty()) return Response{200, std::move(headers), "OK"};
  const std::string reason = fmt::format("Disallowed CORS {}", fmt::join(refused, ", "));
  return Response{400, std::move(headers), reason, reason};
}

Headers cors_headers(const CorsOptions& cors, const Request& request) {
  if (cors.origins.empty() || is_preflight(request)) return {};
  Headers headers = {{"Vary", "Origin"}};
  const std::optional<std::string_view> origin = request.header("Origin");
  if (!origin) return headers;
  if (const auto granted = granted_origin(cors, *origin)) {
    headers.emplace_back(kAllowOrigin, *granted);
  }
  if (cors.credentials) headers.emplace_back(kAllowCredentials, "true");
  return headers;
}

}  // namespace foveal::http
