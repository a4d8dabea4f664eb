#include "net/exchange.h"

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/split.h"
#include "base/system.h"

namespace foveal::net {
namespace {

using Kind = Failure::Kind;

constexpr size_t kMaxErrorBodyBytes = 1 << 16;

/// libcurl's built-in default is a path on the machine that built it.
std::optional<std::string> certificate_bundle() {
  for (const char* name : {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}) {
    if (auto path = environment(name)) return path;
  }
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (::access(path, R_OK) == 0) return path;
  }
  return std::nullopt;
}

bool names_compression(const Response& response) {
  constexpr std::string_view kCodings[] = {"gzip", "x-gzip", "deflate", "br", "zstd", "compress"};
  const std::string list = ascii_lowercase(response.header("content-encoding"));
  return std::ranges::any_of(split(list, ","), [&](std::string_view coding) {
    return std::ranges::count(kCodings, trimmed(coding)) > 0;
  });
}

std::string header_line(const std::string& name, const std::string& value) {
  if (!is_valid_header(name, value)) {
    throw Failure(Kind::kLasting,
                  fmt::format("the header {} holds characters that HTTP forbids", quote(name)));
  }
  return value.empty() ? name + ";" : name + ": " + value;
}

}  // namespace

MultiHandle make_multi_handle() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  FOVEAL_CHECK(started == CURLE_OK);
  MultiHandle multi(curl_multi_init(), curl_multi_cleanup);
  FOVEAL_CHECK(multi != nullptr);
  return multi;
}

Failure failure_of(CURLcode code) {
  const std::string_view reason = curl_easy_strerror(code);
  switch (code) {
    case CURLE_OPERATION_TIMEDOUT:
      return {Kind::kTransient, "the server took too long"};
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_SEND_ERROR:
    case CURLE_RECV_ERROR:
    case CURLE_GOT_NOTHING:
    case CURLE_PARTIAL_FILE:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM:
      return {Kind::kTransient, reason};
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      return {Kind::kLasting,
              fmt::format("{} (SSL_CERT_FILE names the certificates to trust)", reason)};
    default:
      return {Kind::kLasting, reason};
  }
}

Exchange::Exchange(CURLM* multi, const Request& request, const Url& url)
    : multi_(multi), request_(&request) {
  easy_.reset(curl_easy_init());
  FOVEAL_CHECK(easy_ != nullptr);
  if (classify_address(url.host())) check_address(url.host());
  describe_request(url);
  describe_connection(url);
  attach_callbacks();
  curl_multi_add_handle(multi_, easy_.get());
}

Exchange::~Exchange() { curl_multi_remove_handle(multi_, easy_.get()); }

bool Exchange::starts_over(CURLcode result) {
  if (result != CURLE_BAD_CONTENT_ENCODING || !decodes_ || error_ || received_bytes_ > 0 ||
      request_->method != Method::kGet || names_compression(response_)) {
    return false;
  }
  decodes_ = false;
  curl_multi_remove_handle(multi_, easy_.get());
  set(CURLOPT_HTTP_CONTENT_DECODING, 0L);
  curl_multi_add_handle(multi_, easy_.get());
  return true;
}

Response Exchange::finish(CURLcode result) {
  if (error_) std::rethrow_exception(error_);
  if (!response_.addresses.empty()) return std::move(response_);
  if (result != CURLE_OK && !body_is_unwanted_) throw failure_of(result);
  if (paused_) throw failure_of(CURLE_PARTIAL_FILE);
  return std::move(response_);
}

template <class T>
void Exchange::set(CURLoption option, T value) {
  const CURLcode result = curl_easy_setopt(easy_.get(), option, value);
  if (result != CURLE_OK) throw failure_of(result);
}

void Exchange::describe_request(const Url& url) {
  set(CURLOPT_URL, url.text().c_str());
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_USERAGENT, "foveal/" FOVEAL_VERSION);
  set(CURLOPT_NOBODY, long{request_->head_only});
  // This also decodes a body that the server compresses all the same.
  set(CURLOPT_ACCEPT_ENCODING, "identity");
  if (request_->first_byte > 0) {
    set(CURLOPT_RANGE, fmt::format("{}-", request_->first_byte).c_str());
  }
  if (url.origin() == request_->url.origin()) {
    if (request_->bearer_token) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, request_->bearer_token->c_str());
    }
    for (const auto& [name, value] : request_->headers) add_header(header_line(name, value));
  }
  if (request_->method != Method::kGet) describe_body();
  set(CURLOPT_HTTPHEADER, headers_.get());
}

void Exchange::describe_body() {
  const std::string_view body = request_->body;
  const uint64_t bytes = request_->upload ? request_->upload->size() : body.size();
  set(CURLOPT_POST, 1L);
  set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(bytes));
  if (request_->upload) {
    set(CURLOPT_READDATA, this);
    set(CURLOPT_READFUNCTION, &read_upload);
  } else {
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): its size was set above.
    set(CURLOPT_POSTFIELDS, body.empty() ? "" : body.data());
  }
  if (request_->method == Method::kPut) set(CURLOPT_CUSTOMREQUEST, "PUT");
  // An empty value stops libcurl from sending its own `Expect: 100-continue`.
  add_header("Expect:");
  const auto names_type = [](const auto& header) {
    return ascii_lowercase(header.first) == "content-type";
  };
  if (std::ranges::none_of(request_->headers, names_type)) {
    add_header("Content-Type: " + request_->content_type);
  }
}

void Exchange::add_header(const std::string& line) {
  curl_slist* const list = curl_slist_append(headers_.get(), line.c_str());
  FOVEAL_CHECK(list != nullptr);
  if (!headers_) headers_.reset(list);
}

void Exchange::describe_connection(const Url& url) {
  const long stall_seconds = request_->stall_timeout.count();
  set(CURLOPT_CONNECTTIMEOUT, stall_seconds);
  set(CURLOPT_LOW_SPEED_TIME, stall_seconds);
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_TIMEOUT_MS, static_cast<long>(request_->timeout.count()));
  // A transfer that can be paused uses HTTP/1.1 and a small buffer: paused in HTTP/2, it would hold
  // megabytes.
  set(CURLOPT_BUFFERSIZE, request_->has_room ? 1L << 16 : 1L << 19);
  if (request_->has_room) set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_QUICK_EXIT, 1L);  // Giving up does not wait for a name lookup.
  set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);

  if (request_->only_resolves) {
    set(CURLOPT_NOPROXY, "*");
    set(CURLOPT_FRESH_CONNECT, 1L);
  }
  if (const std::string& address = request_->connect_to; !address.empty()) {
    const bool is_ipv6 = address.find(':') != address.npos;
    const std::string rule = is_ipv6 ? "::[" + address + "]:" : "::" + address + ":";
    connect_to_.reset(curl_slist_append(nullptr, rule.c_str()));
    FOVEAL_CHECK(connect_to_ != nullptr);
    set(CURLOPT_CONNECT_TO, connect_to_.get());
  }

  const auto bundle = certificate_bundle();
  const auto folder = environment("SSL_CERT_DIR");
  set(CURLOPT_CAINFO, bundle ? bundle->c_str() : nullptr);
  set(CURLOPT_CAPATH, folder ? folder->c_str() : nullptr);
  // libcurl reads every other proxy variable in both cases.
  const auto proxy = environment("HTTP_PROXY");
  if (proxy && !environment("http_proxy") && url.origin().starts_with("http:")) {
    set(CURLOPT_PROXY, proxy->c_str());
  }
}

void Exchange::attach_callbacks() {
  set(CURLOPT_HEADERDATA, this);
  set(CURLOPT_HEADERFUNCTION, &receive<&Exchange::take_header>);
  set(CURLOPT_WRITEDATA, this);
  set(CURLOPT_WRITEFUNCTION, &receive<&Exchange::take_body>);
  set(CURLOPT_OPENSOCKETDATA, this);
  set(CURLOPT_OPENSOCKETFUNCTION, &open_socket);
  set(CURLOPT_PREREQDATA, this);
  set(CURLOPT_PREREQFUNCTION, &before_request);
}

/// An exception must not unwind through libcurl, so it is kept for `finish`.
template <class Work>
bool Exchange::succeeds(const Work& work) {
  try {
    if (!error_) work();
  } catch (...) {
    error_ = std::current_exception();
  }
  return !error_;
}

template <void (Exchange::*kTake)(std::string_view)>
size_t Exchange::receive(char* data, size_t /*one*/, size_t size, void* exchange) {
  auto& self = *static_cast<Exchange*>(exchange);
  self.succeeds([&] { (self.*kTake)({data, size}); });
  if (self.is_settled()) return CURL_WRITEFUNC_ERROR;
  return self.paused_ ? CURL_WRITEFUNC_PAUSE : size;
}

size_t Exchange::read_upload(char* to, size_t /*one*/, size_t room, void* exchange) {
  auto& self = *static_cast<Exchange*>(exchange);
  const File& file = *self.request_->upload;
  const size_t bytes = std::min<uint64_t>(room, file.size() - self.uploaded_bytes_);
  if (!self.succeeds([&] { file.read_at(self.uploaded_bytes_, to, bytes); })) {
    return CURL_READFUNC_ABORT;
  }
  self.uploaded_bytes_ += bytes;
  return bytes;
}

/// The address is checked here, once resolved, so a name cannot change its answer in between.
curl_socket_t Exchange::open_socket(void* exchange, curlsocktype /*purpose*/, curl_sockaddr* peer) {
  auto& self = *static_cast<Exchange*>(exchange);
  std::array<char, NI_MAXHOST> address{};
  // What has no numeric form stays empty, which is of no class.
  getnameinfo(&peer->addr, peer->addrlen, address.data(), address.size(), nullptr, 0,
              NI_NUMERICHOST);
  const bool only_resolves = self.request_->only_resolves;
  const bool allowed = self.succeeds([&] {
    self.check_peer(address.data());
    if (only_resolves) self.response_.addresses.emplace_back(address.data());
  });
  if (!allowed || only_resolves) return CURL_SOCKET_BAD;  // libcurl goes on to the next address.
  return ::socket(peer->family, peer->socktype | SOCK_CLOEXEC, peer->protocol);
}

/// Checks the address of a reused connection, which `open_socket` does not see and which was opened
/// under another request's rules.
int Exchange::before_request(void* exchange, char* peer, char* /*local*/, int /*peer_port*/,
                             int /*local_port*/) {
  auto& self = *static_cast<Exchange*>(exchange);
  return self.succeeds([&] { self.check_peer(peer); }) ? CURL_PREREQFUNC_OK : CURL_PREREQFUNC_ABORT;
}

void Exchange::check_peer(std::string_view address) const {
  long is_proxy = 0;
  curl_easy_getinfo(easy_.get(), CURLINFO_USED_PROXY, &is_proxy);
  if (is_proxy == 0) return check_address(address);
  if (!request_->may_use_proxy) throw Failure(Kind::kProxied, "it would go through a proxy");
}

/// The message leaves the address out, since it would tell a stranger how names resolve here.
void Exchange::check_address(std::string_view address) const {
  if (classify_address(address).value_or(AddressClass::kLinkLocal) <= request_->reach) return;
  throw Failure(Kind::kGuardedAddress,
                request_->reach == AddressClass::kPublic
                    ? "it leads to a loopback, private or other non-public address"
                    : "it leads to a link-local or cloud metadata address");
}

bool Exchange::has_room(size_t bytes) const {
  if (!request_->has_room || request_->has_room(bytes)) return true;
  // A compressed transfer cannot be paused: libcurl would go on inflating what it has read, up to a
  // thousandfold, into a buffer of its own.
  if (!decodes_ || !names_compression(response_)) return false;
  throw Failure(Kind::kTransient, "it is sent compressed, and there is no room to inflate it now");
}

void Exchange::take_header(std::string_view line) {
  if (line.starts_with("HTTP/")) {
    long status = 0;
    curl_easy_getinfo(easy_.get(), CURLINFO_RESPONSE_CODE, &status);
    response_ = {.status = static_cast<int>(status)};
  } else if (const size_t colon = line.find(':'); colon != line.npos) {
    response_.headers[ascii_lowercase(line.substr(0, colon))] = trimmed(line.substr(colon + 1));
  } else if (response_.status >= 300) {
    body_is_unwanted_ = !request_->keep_error_body || response_.is_redirect();
  } else if (response_.ok() && !request_->head_only) {
    check_size(response_.number("content-length").value_or(0));
  }
}

void Exchange::take_body(std::string_view bytes) {
  if (!response_.ok()) {
    response_.body += bytes.substr(0, kMaxErrorBodyBytes - response_.body.size());
    body_is_unwanted_ = response_.body.size() == kMaxErrorBodyBytes;
    return;
  }
  check_size(received_bytes_ + bytes.size());
  paused_ = !has_room(bytes.size());
  if (paused_) return;
  received_bytes_ += bytes.size();
  if (request_->on_body) {
    request_->on_body(response_, bytes);
  } else {
    response_.body += bytes;
  }
}

void Exchange::check_size(uint64_t bytes) const {
  if (bytes <= request_->max_bytes) return;
  throw Failure(Kind::kTooLarge,
                fmt::format("it is over the limit of {}", format_bytes(request_->max_bytes)));
}

}  // namespace foveal::net
