#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "net/address.h"
#include "net/url.h"

// A blocking HTTP client. It honours the proxy variables, and trusts the certificates that
// SSL_CERT_FILE, REQUESTS_CA_BUNDLE, CURL_CA_BUNDLE and SSL_CERT_DIR name, or else the system's.

namespace foveal::net {

/// A transfer that did not end in a response. The message holds no credentials.
class Failure : public Error {
 public:
  enum class Kind {
    kTransient,  // A time-out or a lost connection, which another try may get past.
    kLasting,
    kForbidden,       // A redirect that may not be followed.
    kGuardedAddress,  // The host is of a class that the request may not reach.
    kProxied,         // See `Request::may_use_proxy`.
    kTooLarge,
    kCancelled,
  };

  Failure(Kind kind, std::string_view message,
          std::optional<std::chrono::seconds> retry_after = std::nullopt)
      : Error("{}", message), kind_(kind), retry_after_(retry_after) {}

  Kind kind() const { return kind_; }

  /// Set if the server limits the rate of requests: how long it asks to be left alone.
  std::optional<std::chrono::seconds> retry_after() const { return retry_after_; }

 private:
  Kind kind_;
  std::optional<std::chrono::seconds> retry_after_;
};

struct Response {
  int status = 0;
  std::map<std::string, std::string> headers;  // Names are in lower case.
  std::string body;  // Kept if `ok` and nothing else took it; see `keep_error_body`.
  std::vector<std::string> addresses;  // The host's, for `Request::only_resolves`.

  bool ok() const { return status / 100 == 2; }
  bool is_redirect() const { return status / 100 == 3 && headers.contains("location"); }

  /// Empty if absent.
  std::string header(const std::string& name) const;
  std::optional<uint64_t> number(const std::string& name) const;

  /// The wait that `RateLimit` or `Retry-After` asks for; zero for a 429 with neither.
  std::optional<std::chrono::seconds> retry_after() const;
};

enum class Method { kGet, kPost, kPut };

/// Whether a request can carry this header.
bool is_valid_header(std::string_view name, std::string_view value);

/// What a callback throws ends the transfer and reaches the caller of `fetch`.
struct Request {
  Url url;
  Method method = Method::kGet;  // Another follows only the redirects that keep it: 307 and 308.
  std::string_view body;         // For POST and PUT. It must outlive the transfer.
  const File* upload = nullptr;  // Instead of `body`: read as it is sent.
  std::string content_type = "application/json";             // Of what is sent. Empty sends none.
  std::vector<std::pair<std::string, std::string>> headers;  // Sent as `bearer_token` is.
  bool keep_error_body = false;  // Keeps the first 64 KiB of a response that is not `ok`.
  bool head_only = false;
  std::optional<std::string> bearer_token;  // Sent to the origin of `url` and nowhere else.
  uint64_t first_byte = 0;                  // Above 0, asks for a range.
  uint64_t max_bytes = UINT64_MAX;
  std::chrono::milliseconds timeout{0};    // For everything, redirects included; 0 is none.
  std::chrono::seconds stall_timeout{30};  // For connecting, and for each silence; 0 is none.

  /// The most guarded class that the host may be in. Each address is judged once it is resolved,
  /// before any connection to it. A proxy may be anywhere, and it resolves names itself, so through
  /// one only a numeric host is judged; the next three let a caller judge a name.
  AddressClass reach = AddressClass::kLinkLocal;
  bool may_use_proxy = true;   // Otherwise, where a proxy applies, nothing is sent to it.
  bool only_resolves = false;  // Judges and returns the host's addresses, and connects to none.
  std::string connect_to;      // An address in place of the host's; a proxy tunnels to it.

  /// Asked before each redirect; on false, the redirect is the response. Unset follows all.
  std::function<bool(const Response& redirect, const Url& target)> should_follow;

  /// Takes the body of an `ok` response, a piece at a time.
  std::function<void(const Response&, std::string_view)> on_body;

  /// For `Transfers`: asked before each piece of such a body. After false, the transfer stands
  /// still until it is resumed.
  std::function<bool(size_t bytes)> has_room;

  /// Asked at least 20 times a second.
  std::function<bool()> cancelled;
};

/// The response, whatever its status. Throws Failure if there is none.
Response fetch(const Request& request);

/// Where a redirect leads that comes after `earlier` others. Throws Failure unless that is an
/// http(s) URL, or if there have been too many.
Url redirect_target(const Url& from, const Response& redirect, int earlier);

/// The pause before another try, twice as long after each failure.
std::chrono::milliseconds back_off_time(int failures);

/// Waits that long. Throws Failure if cancelled.
void back_off(int failures, const std::function<bool()>& cancelled);

/// The same after `failure`. If that is a rate limit, the wait is logged, and is at least as long
/// as the server asks.
void back_off(const Failure& failure, int failures, const std::function<bool()>& cancelled);

/// The result of `attempt`, which gets up to `tries` tries while it fails transiently.
template <class Attempt>
auto with_tries(int tries, const std::function<bool()>& cancelled, const Attempt& attempt) {
  for (int failures = 1;; ++failures) {
    try {
      return attempt();
    } catch (const Failure& failure) {
      if (failure.kind() != Failure::Kind::kTransient || failures >= tries) throw;
      back_off(failure, failures, cancelled);
    }
  }
}

}  // namespace foveal::net
