#include "server/http/connection.h"

#include <algorithm>
#include <boost/asio/post.hpp>
#include <exception>
#include <new>
#include <utility>

#include "base/log.h"
#include "server/http/cors.h"

namespace foveal::http {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;
using Stage = Reply::Stage;

constexpr size_t kMinReadBytes = 2 << 10;
constexpr size_t kMaxReadBytes = 256 << 10;

// Reading pauses once this much is buffered behind the request being answered.
constexpr size_t kMaxPipelinedBytes = 1 << 20;

constexpr int kMostLoggedReason = 600;  // In characters.

constexpr size_t kSlowestBytesPerSecond = 4 << 10;
constexpr std::chrono::seconds kTimeoutUnderPressure{2};

constexpr std::string_view kClientLeft = "the client left";
constexpr std::string_view kShuttingDown = "the server is shutting down";

/// Returns how far a deadline moves when a client sends or reads this many bytes.
Clock::duration time_for(size_t bytes) {
  return std::chrono::microseconds(bytes * 1'000'000 / kSlowestBytesPerSecond);
}

void strip_root(std::string& path, std::string_view root) {
  if (!root.empty() && path == root) path += '/';
  if (path.starts_with(root) && path[root.size()] == '/') path.erase(0, root.size());
}

}  // namespace

Connection::Connection(asio::io_context& io, Client client, Service& service)
    : service_(service),
      channel_(io, client, service.tls),
      peer_(std::move(client.peer)),
      read_bytes_(kMinReadBytes) {}

template <class Step>
void Connection::guarded(const Step& step) {
  try {
    step();
  } catch (const std::exception& error) {
    close("the server failed");
    log::error("the connection of {} failed: {}", peer_, error.what());
  }
}

void Connection::start() {
  surplus_ = service_.is_crowded();
  await_input(service_.options.stall_timeout);
  guarded([&] { read(); });
}

void Connection::await_input(Clock::duration timeout) {
  awaited_since_ = Clock::now();
  read_deadline_ = awaited_since_ + timeout;
}

/// Whether to drop a stalled client early, because connections or the body budget are running out.
bool Connection::is_stalled_under_pressure(Clock::time_point now) const {
  if (read_deadline_ == kNever || now - awaited_since_ < kTimeoutUnderPressure) return false;
  return service_.is_crowded() || (parser_ && parser_->has_header() && service_.bodies->is_tight());
}

void Connection::check_deadlines(Clock::time_point now) {
  if (now >= std::min(write_deadline_, stop_deadline_)) {
    return close("the client stopped reading (FOVEAL_HTTP_STALL_TIMEOUT)");
  }
  const auto silence = service_.options.event_keep_alive;
  if (reply_ && silence.count() > 0 && output_.empty() && now - last_write_ >= silence) {
    reply_->write_keep_alive();
  }
  const bool is_late = now >= read_deadline_;
  if (!is_late && !is_stalled_under_pressure(now)) return;
  if (!parser_) return close({});
  refuse(408, is_late ? "the rest of the request did not arrive in time; send it faster, or raise "
                        "FOVEAL_HTTP_STALL_TIMEOUT"
                      : "the request stalled while others waited for room; send it again");
}

void Connection::drain() {
  if (reply_) return reply_->make_last();
  if (parser_) return refuse(503, kShuttingDown);
  if (!discarding_) close({});
}

void Connection::stop(Clock::time_point deadline) {
  drain();
  if (reply_ && reply_->progress().stage == Stage::kWaiting) {
    reply_->fail(refusal(503, kShuttingDown));
  }
  stop_deadline_ = deadline;
  flush();
}

void Connection::read() {
  if (reading_ || !channel_.is_open()) return;
  if (input_ended_) {
    // A client that has only closed its own side can still take a reply that is ready.
    if (!reply_ || reply_->progress().stage != Stage::kComplete) close(kClientLeft);
    return;
  }
  const size_t most_ahead = std::max<size_t>(kMaxPipelinedBytes, service_.options.max_header_bytes);
  if (unparsed().size() > most_ahead) return;
  resize_input(read_bytes_);
  reading_ = true;
  channel_.read_some({input_.data() + received_, read_bytes_},
                     [self = shared_from_this()](const error_code& error, size_t bytes) {
                       self->guarded([&] { self->on_read(error, bytes); });
                     });
}

void Connection::on_read(const error_code& error, size_t bytes) {
  reading_ = false;
  if (!channel_.is_open()) return;
  if (service_.options.access_log && !channel_.tls_failure().empty()) {
    log::info("{} failed at TLS: {}", peer_, channel_.tls_failure());
  }
  if (error && error != asio::error::eof) return close(kClientLeft);
  if (error) {
    input_ended_ = true;
    return read();
  }
  received_ += bytes;
  if (bytes == read_bytes_) read_bytes_ = std::min(4 * read_bytes_, kMaxReadBytes);
  if (discarding_) {
    parsed_ = received_;
  } else if (!reply_) {
    parse();
  }
  read();
}

/// Makes `free_bytes` available after the unparsed input. An emptied buffer that a large body grew
/// is freed, so that an idle connection costs little memory.
void Connection::resize_input(size_t free_bytes) {
  const size_t kept = unparsed().size();
  if (kept == 0) {
    parsed_ = received_ = 0;
    if (input_.size() > free_bytes) input_ = std::vector<char>();
  } else if (parsed_ >= kept) {
    std::ranges::copy(unparsed(), input_.begin());
    parsed_ = 0;
    received_ = kept;
  }
  if (input_.size() < received_ + free_bytes) input_.resize(received_ + free_bytes);
}

void Connection::parse() {
  if (!parser_) {
    // Some clients end a body with a line break that its length leaves out.
    parsed_ += std::min(unparsed().find_first_not_of("\r\n"), unparsed().size());
    if (unparsed().empty()) return;
    parser_.emplace(service_.options, service_.bodies);
    request_start_ = Clock::now();
    await_input(service_.options.stall_timeout);
  }
  const bool had_header = parser_->has_header();
  const size_t had_bytes = parser_->request().body.size();
  try {
    parsed_ += parser_->feed(unparsed());
  } catch (const ProtocolError& error) {
    return refuse(error.status(), error.what());
  } catch (const std::bad_alloc&) {
    return refuse(503, "the server has no memory for this request; send less, or try again later");
  }
  if (!parser_->has_header() || (!had_header && !admit())) return;
  if (parser_->is_done()) return dispatch();
  const Clock::duration earned = time_for(parser_->request().body.size() - had_bytes);
  awaited_since_ = had_header ? std::min(Clock::now(), awaited_since_ + earned) : Clock::now();
  read_deadline_ = awaited_since_ + service_.options.stall_timeout;
  if (!had_header && parser_->expects_continue()) {
    output_ = kContinue;
    write();
  }
}

/// Checks a request whose headers have just arrived. Returns false if it was refused.
bool Connection::admit() {
  Request& request = parser_->request();
  strip_root(request.path, service_.options.root_path);
  request.peer = peer_;
  request.has_foreign_origin = has_foreign_origin(service_.options.cors, request, service_.port);
  surplus_ &= service_.is_crowded();
  if (surplus_ && request.method != "GET") {
    refuse(503, fmt::format("the server has all the {} connections that it takes; try again "
                            "later, or raise {}",
                            service_.options.max_connections, service_.connection_setting));
    return false;
  }
  if (parser_->is_done() || !service_.handler.screen) return true;
  std::optional<Response> response = service_.handler.screen(request);
  if (!response) return true;
  refuse(std::move(*response));
  return false;
}

void Connection::dispatch() {
  Framing framing = parser_->framing();
  if (service_.options.keep_alive.count() == 0 || surplus_) framing.keep_alive = false;
  open_reply(framing);
  Request request = std::move(parser_->request());
  parser_.reset();
  read_bytes_ = kMinReadBytes;

  if (std::optional<Response> response = answer_preflight(service_.options.cors, request)) {
    return reply_->send(std::move(*response));
  }

  // Keep a reference, or a throwing handler would abandon the reply before it can be given a 500.
  const std::shared_ptr<Responder> responder = Reply::lend(reply_);
  try {
    service_.handler.handle(std::move(request), responder);
  } catch (const std::exception& error) {
    log::error("{} failed: {}", request_line_, error.what());
    reply_->fail(refusal(500, "the server failed on this request; its log has the cause"));
  }
}

void Connection::refuse(int status, std::string_view message) {
  std::string& path = parser_->request().path;
  strip_root(path, service_.options.root_path);
  refuse(refusal(status, message, path));
}

void Connection::refuse(Response response) {
  Framing framing = parser_->framing();
  framing.keep_alive = false;
  open_reply(framing);
  parser_.reset();
  parsed_ = received_;
  reply_->send(std::move(response));
}

Response Connection::refusal(int status, std::string_view message, std::string_view path) const {
  Response response;
  try {
    response = service_.handler.refuse(status, message, path);
  } catch (const std::exception&) {
    response = {status, {{"Content-Type", "text/plain; charset=utf-8"}}, std::string(message)};
  }
  response.reason = message;
  return response;
}

void Connection::open_reply(Framing framing) {
  const Request& request = parser_->request();
  request_line_ = quote(request.method.empty() ? "-" : request.method + " " + request.path, 200);
  answered_ = {
      .method = request.method, .path = request.path, .request_bytes = request.body.size()};
  const ServerOptions& options = service_.options;
  logged_ = options.access_log && std::ranges::count(options.unlogged_paths, request.path) == 0 &&
            std::ranges::count(service_.handler.polled_paths, request.path) == 0;
  read_deadline_ = kNever;
  discarding_ = !framing.keep_alive;
  // The reply keeps the connection alive until `close_reply`.
  reply_ = std::make_shared<Reply>(
      framing, cors_headers(options.cors, request), options.max_unsent_bytes,
      [self = shared_from_this(), executor = channel_.executor()] {
        asio::post(executor, [self] { self->guarded([&] { self->flush(); }); });
      });
  ++service_.open_replies;
}

/// Sends what the reply holds, and moves on once it has all been sent.
void Connection::flush() {
  if (!channel_.is_open()) return;
  Reply::Progress progress;
  const bool writing = !output_.empty();
  if (reply_) progress = writing ? reply_->progress() : reply_->take(output_);
  if (progress.stage == Stage::kOverrun) {
    return close("the client fell too far behind (FOVEAL_HTTP_MAX_UNREAD_SIZE)");
  }
  if (writing) return;
  if (!output_.empty()) return write();

  if (progress.stage == Stage::kAbandoned) return close("the reply was abandoned");
  if (progress.stage == Stage::kComplete) close_reply({});
  if (stop_deadline_ != kNever) return close("the server stopped");
  if (progress.stage != Stage::kComplete) return;
  if (!progress.keep_alive) return linger();
  await_input(service_.options.keep_alive);
  parse();
  read();
}

void Connection::write() {
  write_deadline_ = std::min(write_deadline_, stall_deadline());
  channel_.write_some(std::string_view(output_).substr(sent_),
                      [self = shared_from_this()](const error_code& error, size_t bytes) {
                        self->guarded([&] { self->on_write(error, bytes); });
                      });
}

void Connection::on_write(const error_code& error, size_t bytes) {
  if (error || !channel_.is_open()) return close(kClientLeft);
  sent_ += bytes;
  write_deadline_ += time_for(bytes);
  if (sent_ < output_.size()) return write();
  std::string().swap(output_);
  sent_ = 0;
  last_write_ = Clock::now();
  write_deadline_ = kNever;
  flush();
}

/// Logs and releases the reply. `failure` says why it was not sent in full, and is empty if it was.
void Connection::close_reply(std::string_view failure) {
  const std::shared_ptr<Reply> reply = std::exchange(reply_, nullptr);
  --service_.open_replies;
  const Reply::Progress progress = reply->progress();
  answered_.status = progress.status;
  answered_.response_bytes = progress.body_bytes;
  answered_.seconds = std::chrono::duration<double>(Clock::now() - request_start_).count();
  if (logged_) {
    std::string line = fmt::format("{} {} {} {:.1f} ms", peer_, request_line_,
                                   progress.status == 0 ? "-" : std::to_string(progress.status),
                                   1000 * answered_.seconds);
    for (const std::string& remark : {reply->reason(), std::string(failure)}) {
      if (!remark.empty()) line += fmt::format(": {:.{}}", remark, kMostLoggedReason);
    }
    log::info("{}", line);
  }
  if (progress.status != 0 && service_.handler.observe) service_.handler.observe(answered_);
  reply->detach();
}

/// Lingering close: discards input until the client closes. Closing with input unread would reset
/// the connection, which can destroy the reply before the client reads it.
void Connection::linger() {
  channel_.finish_writing();
  discarding_ = true;
  parsed_ = received_;
  await_input(service_.options.stall_timeout);
  read();
}

void Connection::close(std::string_view failure) {
  if (!channel_.is_open()) return;
  channel_.close();
  if (reply_) close_reply(failure);
  service_.on_close(shared_from_this());
}

}  // namespace foveal::http
