#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace foveal::http {

using Headers = std::vector<std::pair<std::string, std::string>>;

struct Request {
  std::string method;  // In capitals.
  std::string path;    // Without the query.
  Headers headers;
  std::string body;
  std::string query;  // After the `?`, still escaped.
  std::string peer;   // The client's address and port.
  /// Its `Origin` is neither the server's own nor allowed: another site's web page sent it.
  bool has_foreign_origin = false;
  /// While this lives, the body counts against `max_pending_body_bytes`. Null if there is no body.
  std::shared_ptr<const void> share;

  /// The first header of this name, in any case.
  std::optional<std::string_view> header(std::string_view name) const;
};

struct Response {
  int status = 200;
  Headers headers;  // The server adds Content-Length and the other framing headers.
  std::string body;
  std::string reason;  // Why it is a refusal, for the access log. It is not sent.
};

/// A request whose reply has ended, in full or not.
struct AnsweredRequest {
  std::string method;  // Empty, like the path, if the request could not be read that far.
  std::string path;
  int status = 0;
  uint64_t request_bytes = 0;  // These two count bodies alone.
  uint64_t response_bytes = 0;
  double seconds = 0;
};

/// Writes the reply to one request. Any thread may call it; no call blocks, and all are harmless
/// once the client has left. Either `send` once, or `begin_stream`, `write`s and `end`; dropping
/// the last reference before that closes the connection. With server-sent events, each `write` must
/// hold whole events, since a keep-alive comment may come between two.
class Responder {
 public:
  virtual ~Responder() = default;

  virtual void send(Response response) = 0;
  virtual void begin_stream(int status, Headers headers) = 0;
  virtual void write(std::string chunk) = 0;
  virtual void end() = 0;

  /// `callback` runs at most once, on any thread, if the client leaves before the reply is complete
  /// or falls too far behind a stream; at once if it already has. It is released as the reply ends.
  virtual void on_disconnect(std::function<void()> callback) = 0;
};

/// The application's callbacks. All run on the network thread and must not block.
struct Handler {
  std::function<void(Request, std::shared_ptr<Responder>)> handle;
  /// Returns the reply for input that `handle` will not see, such as malformed HTTP or too large a
  /// body. `path` is empty if it is not known.
  std::function<Response(int status, std::string_view message, std::string_view path)> refuse;
  /// Optional. Sees a request whose body is still to come, and may refuse it unread.
  std::function<std::optional<Response>(const Request&)> screen;
  /// Optional. Sees every request that got a status, also those that `handle` never saw.
  std::function<void(const AnsweredRequest&)> observe;
  /// Paths that are polled, which the access log leaves out.
  std::vector<std::string> polled_paths;
};

/// Paths of PEM files. Without a certificate the server speaks plain HTTP.
struct TlsOptions {
  enum class ClientCertificate { kNone, kOptional, kRequired };

  std::string certificate;
  std::string key;          // Empty: it is in the certificate's file.
  std::string authorities;  // Those that sign the certificates of clients.
  std::string ciphers;      // For TLS 1.2, in OpenSSL's notation. Empty: its defaults.
  ClientCertificate client_certificate = ClientCertificate::kNone;
};

/// What pages from other origins may do. In each list "*" stands for all.
struct CorsOptions {
  std::vector<std::string> origins;
  std::vector<std::string> methods = {"*"};
  std::vector<std::string> headers = {"*"};
  bool credentials = false;
};

/// As a host: every interface, over IPv4 and, where the machine has it, IPv6.
inline constexpr std::string_view kEveryInterface = "::";

struct ServerOptions {
  std::string host;         // Empty: loopback, IPv4 and IPv6.
  int port = 8000;          // 0: any free port.
  std::string unix_socket;  // If set, the path to listen at instead.
  std::string root_path;    // Taken off the paths that start with it. It has no final slash.
  TlsOptions tls;
  CorsOptions cors;
  uint64_t max_body_bytes = uint64_t{512} << 20;        // 0: no limit.
  uint64_t max_pending_body_bytes = uint64_t{2} << 30;  // Of all requests together.
  uint32_t max_header_bytes = 64 << 10;
  size_t max_header_count = 256;
  /// Lowered to what the limit on open files allows. A few clients beyond it are still served GETs,
  /// for health probes and metrics scrapers; their other requests get 503.
  size_t max_connections = 16384;
  std::chrono::seconds keep_alive{5};  // How long an idle connection stays open.
  /// How long an event stream may be silent before it gets a keep-alive comment. 0: for ever.
  std::chrono::milliseconds event_keep_alive{0};
  bool access_log = true;
  std::vector<std::string> unlogged_paths;
  /// How long a client may take over its headers, or fall behind 4 KiB a second in sending a body
  /// or reading a reply. Producing a reply may take any time. While connections or the body budget
  /// are running out, a client that is not being answered gets 2 s.
  std::chrono::milliseconds stall_timeout{60'000};
  size_t max_unsent_bytes = size_t{16} << 20;  // A client further behind a stream is dropped.
};

/// An HTTP/1.1 server on a network thread of its own.
class Server {
 public:
  /// Binds the port at once, so that a clash shows before a model is loaded, but accepts nothing
  /// until `start`. Throws LoadError.
  explicit Server(const ServerOptions& options);
  ~Server();

  int port() const;
  /// Such as "https://0.0.0.0:8000" or "unix:/run/foveal.sock".
  std::string address() const;
  void start(Handler handler);

  /// Takes no further request. Those under way go on, each the last of its connection.
  void drain();
  /// Requests whose replies have not been sent in full.
  int open_requests() const;

  /// Answers 503 where no reply has begun, gives unsent bytes 2 s to leave, closes every connection
  /// and joins the thread. Responders stay safe to call afterwards, even once the server is gone.
  void stop();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace foveal::http
