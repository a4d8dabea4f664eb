// The flags that only `foveal serve` takes. The columns are those of Flag.

#include "cli/flag_table.h"
#include "cli/setters.h"

namespace foveal::cli {
namespace {

constexpr Flag kServer[] = {
    {"--host", kValue, kHonour, "", "The address to listen on. By default, every interface.",
     [](ServeOptions& to, const FlagValue& value) {
       to.http.host = value.optional_text().value_or("");
     }},
    {"--port", kInteger, kHonour, "8000", "The port to listen on; 0 for any free one.",
     [](ServeOptions& to, const FlagValue& value) { to.http.port = value.integer(0, 65535); }},
    {"--api-key", kList, kHonour, "", "Requests must carry one of these as a bearer token.",
     [](ServeOptions& to, const FlagValue& value) { to.api.api_keys = value.texts(); }},
    {"--enable-request-id-headers", kSwitch, kHonour, "false", "Put X-Request-Id on replies.",
     [](ServeOptions& to, const FlagValue& value) {
       to.api.enable_request_id_headers = value.is_on();
     }},
    {"--disable-uvicorn-access-log", kSwitch, kHonour, "false",
     "Do not log a line for each request.",
     [](ServeOptions& to, const FlagValue& value) {
       if (value.is_on()) to.http.access_log = false;
     }},
    {"--uvicorn-log-level", kValue, kHonour, "info",
     "Above info, the same as --disable-uvicorn-access-log.", set_uvicorn_log_level},
    {"--disable-access-log-for-endpoints", kValue, kRefuse},
    {"--api-server-count -asc", kValue, kAccept},
    {"--disable-fastapi-docs", kSwitch, kAccept},
    {"--ssl-keyfile", kValue, kRefuse},
    {"--ssl-certfile", kValue, kRefuse},
    {"--ssl-ca-certs", kValue, kRefuse},
    {"--ssl-cert-reqs", kValue, kRefuse, "0"},
    {"--uds", kValue, kRefuse},
    {"--root-path", kValue, kRefuse},
    {"--allowed-origins", kValue, kRefuse, R"(["*"])"},
    {"--allowed-methods", kValue, kRefuse, R"(["*"])"},
    {"--allowed-headers", kValue, kRefuse, R"(["*"])"},
    {"--sse-keep-alive-interval", kValue, kRefuse, "0"},
    {"--shutdown-timeout", kValue, kRefuse, "0"},
    {"--middleware", kValue, kRefuse},
    {"--allow-credentials", kSwitch, kRefuse},
    {"--enable-server-load-tracking", kSwitch, kAccept},
    {"--enable-tokenizer-info-endpoint", kSwitch, kRefuse},
};

constexpr FlagGroup kNetworkGroups[] = {{"Server", kServer}};

}  // namespace

std::span<const FlagGroup> network_flags() { return kNetworkGroups; }

}  // namespace foveal::cli
