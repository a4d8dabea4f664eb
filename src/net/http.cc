#include "net/http.h"

#include <curl/curl.h>
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <exception>
#include <memory>
#include <thread>
#include <utility>

#include "base/system.h"

namespace foveal::net {
namespace {

using Clock = std::chrono::steady_clock;
using Kind = Failure::Kind;

constexpr int kMaxRedirects = 10;
constexpr std::chrono::milliseconds kPollInterval{50};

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

/// Built from the code alone: libcurl's fuller message can quote a proxy's password.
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

void stop_if(const std::function<bool()>& cancelled) {
  if (cancelled && cancelled()) throw Failure(Kind::kCancelled, "the transfer was cancelled");
}

/// One request to one URL. Each has a handle of its own, so that nothing carries across a redirect.
class Exchange {
 public:
  Exchange(const Request& request, const Url& url) : request_(&request) {
    static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
    FOVEAL_CHECK(started == CURLE_OK);
    multi_.reset(curl_multi_init());
    easy_.reset(curl_easy_init());
    FOVEAL_CHECK(multi_ && easy_);
    // A proxy resolves the name itself, and then only a numeric host can be checked.
    check_address(url.host());
    describe_request(url);
    describe_connection(url);
    attach_callbacks();
    curl_multi_add_handle(multi_.get(), easy_.get());
  }

  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() { curl_multi_remove_handle(multi_.get(), easy_.get()); }

  Response run(Clock::time_point deadline) {
    for (int running = 0;;) {
      stop_if(request_->cancelled);
      if (Clock::now() > deadline) throw failure_of(CURLE_OPERATION_TIMEDOUT);
      FOVEAL_CHECK(curl_multi_perform(multi_.get(), &running) == CURLM_OK);
      if (error_) std::rethrow_exception(error_);
      if (running == 0 || body_is_unwanted_) break;
      curl_multi_poll(multi_.get(), nullptr, 0, kPollInterval.count(), nullptr);
    }
    if (!body_is_unwanted_) {
      int queued = 0;
      const CURLcode result = curl_multi_info_read(multi_.get(), &queued)->data.result;
      if (result != CURLE_OK) throw failure_of(result);
    }
    return std::move(response_);
  }

 private:
  template <class T>
  void set(CURLoption option, T value) {
    const CURLcode result = curl_easy_setopt(easy_.get(), option, value);
    if (result != CURLE_OK) throw failure_of(result);
  }

  void describe_request(const Url& url) {
    set(CURLOPT_URL, url.text().c_str());
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_USERAGENT, "foveal/" FOVEAL_VERSION);
    set(CURLOPT_NOBODY, long{request_->head_only});
    // This also decodes a body that the server compresses all the same.
    set(CURLOPT_ACCEPT_ENCODING, "identity");
    if (request_->first_byte > 0) {
      set(CURLOPT_RANGE, fmt::format("{}-", request_->first_byte).c_str());
    }
    if (request_->bearer_token && url.origin() == request_->url.origin()) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, request_->bearer_token->c_str());
    }
  }

  void describe_connection(const Url& url) {
    const long stall_seconds = request_->stall_timeout.count();
    set(CURLOPT_CONNECTTIMEOUT, stall_seconds);
    set(CURLOPT_LOW_SPEED_TIME, stall_seconds);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_BUFFERSIZE, 1L << 19);
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_QUICK_EXIT, 1L);  // Giving up does not wait for a name lookup.
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);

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

  void attach_callbacks() {
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_HEADERFUNCTION, &receive<&Exchange::take_header>);
    set(CURLOPT_WRITEDATA, this);
    set(CURLOPT_WRITEFUNCTION, &receive<&Exchange::take_body>);
    set(CURLOPT_OPENSOCKETDATA, this);
    set(CURLOPT_OPENSOCKETFUNCTION, &open_socket);
  }

  /// An exception must not unwind through libcurl, so it is kept for `run`.
  template <class Work>
  bool succeeds(const Work& work) {
    try {
      if (!error_) work();
    } catch (...) {
      error_ = std::current_exception();
    }
    return !error_;
  }

  template <void (Exchange::*kTake)(std::string_view)>
  static size_t receive(char* data, size_t /*one*/, size_t size, void* exchange) {
    auto& self = *static_cast<Exchange*>(exchange);
    return self.succeeds([&] { (self.*kTake)({data, size}); }) ? size : CURL_WRITEFUNC_ERROR;
  }

  /// The address is checked here, once resolved, so a name cannot change its answer in between.
  static curl_socket_t open_socket(void* exchange, curlsocktype /*purpose*/, curl_sockaddr* peer) {
    auto& self = *static_cast<Exchange*>(exchange);
    std::array<char, NI_MAXHOST> address{};
    if (getnameinfo(&peer->addr, peer->addrlen, address.data(), address.size(), nullptr, 0,
                    NI_NUMERICHOST) != 0 ||
        !self.succeeds([&] { self.check_address(address.data()); })) {
      return CURL_SOCKET_BAD;
    }
    return ::socket(peer->family, peer->socktype | SOCK_CLOEXEC, peer->protocol);
  }

  void check_address(std::string_view address) const {
    if (request_->refuse_link_local && is_link_local(address)) {
      throw Failure(Kind::kForbidden, "it leads to a link-local address, which is never allowed");
    }
  }

  void take_header(std::string_view line) {
    if (line.starts_with("HTTP/")) {
      long status = 0;
      curl_easy_getinfo(easy_.get(), CURLINFO_RESPONSE_CODE, &status);
      response_ = {.status = static_cast<int>(status)};
    } else if (const size_t colon = line.find(':'); colon != line.npos) {
      response_.headers[ascii_lowercase(line.substr(0, colon))] = trimmed(line.substr(colon + 1));
    } else if (response_.status >= 300) {
      body_is_unwanted_ = true;
    } else if (response_.ok() && !request_->head_only) {
      check_size(response_.number("content-length").value_or(0));
    }
  }

  void take_body(std::string_view bytes) {
    if (!response_.ok()) return;
    received_bytes_ += bytes.size();
    check_size(received_bytes_);
    if (request_->on_body) {
      request_->on_body(response_, bytes);
    } else {
      response_.body += bytes;
    }
  }

  void check_size(uint64_t bytes) const {
    if (bytes <= request_->max_bytes) return;
    throw Failure(Kind::kTooLarge,
                  fmt::format("it is over the limit of {}", format_bytes(request_->max_bytes)));
  }

  const Request* request_;
  Response response_;
  uint64_t received_bytes_ = 0;
  bool body_is_unwanted_ = false;
  std::exception_ptr error_;
  std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> multi_{nullptr, curl_multi_cleanup};
  std::unique_ptr<CURL, void (*)(CURL*)> easy_{nullptr, curl_easy_cleanup};
};

}  // namespace

std::string Response::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string() : found->second;
}

std::optional<uint64_t> Response::number(const std::string& name) const {
  const std::string text = header(name);
  uint64_t value = 0;
  const bool parsed =
      std::from_chars(text.data(), text.data() + text.size(), value).ec == std::errc();
  return parsed ? std::optional(value) : std::nullopt;
}

Response fetch(const Request& request) {
  const auto deadline =
      request.timeout.count() > 0 ? Clock::now() + request.timeout : Clock::time_point::max();
  Url url = request.url;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    Response response = Exchange(request, url).run(deadline);
    if (!response.is_redirect()) return response;
    std::optional<Url> target = url.follow(response.header("location"));
    if (!target) throw Failure(Kind::kForbidden, "it redirects to what is not an http(s) URL");
    if (request.should_follow && !request.should_follow(response, *target)) return response;
    url = std::move(*target);
  }
  throw Failure(Kind::kLasting, fmt::format("it redirects more than {} times", kMaxRedirects));
}

void back_off(int failures, const std::function<bool()>& cancelled) {
  for (int polls = 1 << std::min(failures, 7); polls > 0; --polls) {
    stop_if(cancelled);
    std::this_thread::sleep_for(kPollInterval);
  }
}

}  // namespace foveal::net
