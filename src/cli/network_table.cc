// The flags that only `foveal serve` takes. The columns are those of Flag.

#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/flag_table.h"
#include "cli/setters.h"

namespace foveal::cli {
namespace {

std::vector<std::string> json_texts(const FlagValue& value, std::string_view example) {
  const Json list = parse_json(value.text());
  if (!list.is_array() || !std::ranges::all_of(list, &Json::is_string)) {
    value.reject(
        fmt::format("a JSON list of strings, such as '[\"{}\"]' with its quotes", example));
  }
  return list.get<std::vector<std::string>>();
}

void set_root_path(ServeOptions& options, const FlagValue& value) {
  std::string root = value.optional_text().value_or("");
  root.erase(root.find_last_not_of('/') + 1);
  options.http.root_path = root.empty() || root.starts_with('/') ? root : "/" + root;
}

void set_unlogged_paths(ServeOptions& options, const FlagValue& value) {
  const std::string list = value.optional_text().value_or("");
  for (size_t start = 0, end = 0; (start = list.find_first_not_of(", ", end)) != list.npos;) {
    end = list.find_first_of(", ", start);
    if (list[start] != '/') value.reject("paths such as /health,/metrics");
    options.http.unlogged_paths.push_back(list.substr(start, end - start));
  }
}

constexpr Flag kServer[] = {
    {"--host", kValue, kHonour, "",
     "The address to listen on; 0.0.0.0 for every IPv4 interface, and :: for IPv6 too. By default "
     "loopback, or every interface if there is an API key.",
     [](ServeOptions& to, const FlagValue& value) {
       to.http.host = value.optional_text().value_or("");
     }},
    {"--port", kInteger, kHonour, "8000", "The port to listen on; 0 for any free one.",
     [](ServeOptions& to, const FlagValue& value) { to.http.port = value.integer(0, 65535); }},
    {"--uds", kValue, kHonour, "",
     "The path of a Unix socket to listen on, instead of a host and port.",
     [](ServeOptions& to, const FlagValue& value) {
       to.http.unix_socket = value.optional_text().value_or("");
     }},
    {"--root-path", kValue, kHonour, "",
     "A prefix that a proxy leaves on paths. Routes answer with and without it.", set_root_path},
    {"--shutdown-timeout", kNumber, kHonour, "0",
     "Seconds that open requests may go on after SIGTERM or SIGINT.",
     [](ServeOptions& to, const FlagValue& value) { to.shutdown_timeout = duration_of(value, 0); }},
    {"--sse-keep-alive-interval", kNumber, kHonour, "0",
     "Seconds of silence after which a stream gets a comment line; 0 for never.",
     [](ServeOptions& to, const FlagValue& value) {
       to.http.event_keep_alive = duration_of(value, 0);
     }},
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
    {"--disable-access-log-for-endpoints", kValue, kHonour, "",
     "Paths whose requests are not logged, such as /health,/metrics.", set_unlogged_paths},
    {"--api-server-count -asc", kValue, kAccept},
    {"--disable-fastapi-docs", kSwitch, kHonour, "false", "Leave out /docs and /openapi.json.",
     [](ServeOptions& to, const FlagValue& value) { to.api.disable_fastapi_docs = value.is_on(); }},
    {"--enable-offline-docs", kSwitch, kAccept},
    {"--enable-server-load-tracking", kSwitch, kAccept},
    {"--log-error-stack", kSwitch, kAccept},
    {"--middleware", kValue, kRefuse},
    {"--enable-tokenizer-info-endpoint", kSwitch, kHonour, "false",
     "Serve /tokenizer_info: the tokenizer's settings and the chat template.",
     [](ServeOptions& to, const FlagValue& value) {
       to.api.enable_tokenizer_info_endpoint = value.is_on();
     }},
    {"--grpc", kSwitch, kRefuse},
    {"--grpc-port", kValue, kRefuse},
    {"--tokens-only", kSwitch, kRefuse},
    {"--enable-scale-out", kSwitch, kAccept},  // It only adds routes, which give 501 by name.
    {"--enable-prompt-token-ids", kSwitch, kHonour, "false",
     "Let a chat request carry its prompt as kv_transfer_params.prompt_token_ids.",
     [](ServeOptions& to, const FlagValue& value) {
       to.api.enable_prompt_token_ids = value.is_on();
     }},
    {"--mm-tensor-refs-config", kJson, kRefuse},
    {"--headless-client-handshake-address", kValue, kRefuse},
    {"--reasoning-effort-map", kJson, kHonour, "",
     R"(Replaces a request's reasoning effort, such as {"minimal": "none"}.)", set_effort_map},
    {"--anthropic-disabled-thinking-effort", kValue, kRefuse, "auto or none"},
    {"--fingerprint-value", kValue, kAccept},
    {"--cohere-is-reasoning-model", kSwitch, kAccept},
    {"--cohere-format", kValue, kAccept},
    {"--enable-flash-late-interaction", kSwitch, kAccept},
    {"--endpoint-plugin-stop-timeout", kValue, kAccept},
    {"--data-parallel-supervisor-port", kValue, kAccept},
    {"--dp-supervisor-probe-interval-s", kValue, kAccept},
    {"--dp-supervisor-probe-timeout-s", kValue, kAccept},
    {"--dp-supervisor-probe-failure-threshold", kValue, kAccept},
};

constexpr Flag kSecurity[] = {
    {"--api-key", kList, kHonour, "", "Requests must carry one of these as a bearer token.",
     [](ServeOptions& to, const FlagValue& value) { to.api.api_keys = value.texts(); }},
    {"--ssl-certfile", kValue, kHonour, "",
     "The server's certificate and its chain, as PEM. It turns on TLS.",
     [](ServeOptions& to, const FlagValue& value) {
       to.http.tls.certificate = value.optional_text().value_or("");
     }},
    {"--ssl-keyfile", kValue, kHonour, "",
     "The certificate's private key, unless it is in the same file.",
     [](ServeOptions& to, const FlagValue& value) {
       to.http.tls.key = value.optional_text().value_or("");
     }},
    {"--ssl-ca-certs", kValue, kHonour, "",
     "The authorities that sign the certificates of clients, as PEM.",
     [](ServeOptions& to, const FlagValue& value) {
       to.http.tls.authorities = value.optional_text().value_or("");
     }},
    {"--ssl-cert-reqs", kInteger, kHonour, "0",
     "Whether clients need a certificate: 0 for no, 1 to check one if it is shown, 2 to require "
     "one.",
     [](ServeOptions& to, const FlagValue& value) {
       to.http.tls.client_certificate =
           static_cast<http::TlsOptions::ClientCertificate>(value.integer(0, 2));
     }},
    {"--ssl-ciphers", kValue, kHonour, "",
     "The ciphers allowed under TLS 1.2, in OpenSSL's notation.",
     [](ServeOptions& to, const FlagValue& value) {
       to.http.tls.ciphers = value.optional_text().value_or("");
     }},
    {"--allowed-origins", kJson, kHonour, "[]",
     "The origins whose pages may call the server, such as [\"https://example.com\"]; [\"*\"] for "
     "all.",
     [](ServeOptions& to, const FlagValue& value) {
       to.http.cors.origins = json_texts(value, "https://example.com");
     }},
    {"--allowed-methods", kJson, kHonour, R"(["*"])", "The methods that those pages may use.",
     [](ServeOptions& to, const FlagValue& value) {
       to.http.cors.methods = json_texts(value, "POST");
     }},
    {"--allowed-headers", kJson, kHonour, R"(["*"])", "The headers that those pages may send.",
     [](ServeOptions& to, const FlagValue& value) {
       to.http.cors.headers = json_texts(value, "Authorization");
     }},
    {"--allow-credentials", kSwitch, kHonour, "false",
     "Let those pages send cookies and client certificates.",
     [](ServeOptions& to, const FlagValue& value) { to.http.cors.credentials = value.is_on(); }},
    {"--h11-max-header-count", kInteger, kHonour, "256", "The most headers in a request.",
     [](ServeOptions& to, const FlagValue& value) { to.http.max_header_count = value.integer(1); }},
    {"--h11-max-incomplete-event-size", kSize, kHonour, "64K",
     "The most bytes in a request's line and headers.",
     [](ServeOptions& to, const FlagValue& value) { to.http.max_header_bytes = value.size(1); }},
    {"--max-tokenize-tokens", kInteger, kHonour, "",
     "The most tokens for /tokenize, /detokenize and count_tokens; 0 for no limit. By default "
     "1048576, or the context if that is longer.",
     set_max_tokenize_tokens},
    {"--enable-ssl-refresh", kSwitch, kRefuse},
};

constexpr FlagGroup kNetworkGroups[] = {{"Server", kServer}, {"Security", kSecurity}};

}  // namespace

std::span<const FlagGroup> network_flags() { return kNetworkGroups; }

}  // namespace foveal::cli
