#include "server/http/http_server.h"

#include <pthread.h>

#include <algorithm>
#include <boost/asio/posix/basic_stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <csignal>
#include <exception>
#include <future>
#include <list>
#include <mutex>
#include <thread>
#include <unordered_set>

#include "base/log.h"
#include "base/system.h"
#include "server/http/connection.h"
#include "server/http/listener.h"
#include "server/http/socket_file.h"

namespace foveal::http {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;
using Executor = asio::io_context::executor_type;
using Timer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor>;
using namespace std::chrono_literals;

// All deadlines are checked in one periodic sweep: cheaper than resetting a timer for every token.
constexpr auto kSweepInterval = 250ms;
constexpr auto kFlushTime = 2s;
constexpr auto kAcceptPause = 100ms;
constexpr auto kAcceptWarningInterval = 10s;
constexpr int kAcceptsPerTurn = 64;
constexpr size_t kMostOtherFiles = 1024;  // Descriptors kept for media, decoders and the like.
constexpr size_t kMostSurplusClients = 256;

struct Acceptor {
  Acceptor(asio::io_context& io, int descriptor) : socket(io, descriptor), pause(io) {}

  asio::posix::basic_stream_descriptor<Executor> socket;
  Timer pause;
};

/// OpenSSL writes to sockets without MSG_NOSIGNAL.
void block_broken_pipe_signal() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

BoundPort bind_unless_unix(const ServerOptions& options) {
  return options.unix_socket.empty() ? bind_port(options.host, options.port) : BoundPort();
}

}  // namespace

/// Once the thread has started, it alone uses the members from `io` down.
struct Server::State {
  explicit State(const ServerOptions& options)
      : bound(bind_unless_unix(options)),
        service{.options = options,
                .port = bound.port,
                .tls = load_tls_context(options.tls),
                .bodies = std::make_shared<BodyBudget>(options.max_pending_body_bytes)} {
    limit_connections(raise_open_file_limit());
    if (!options.unix_socket.empty()) socket_file.emplace(options.unix_socket, bound);
    service.on_close = [this](const std::shared_ptr<Connection>& connection) {
      connections.erase(connection);
      service.open_connections = connections.size();
      if (stopping && connections.empty()) sweep_timer.cancel();
    };
  }

  void limit_connections(size_t files) {
    const size_t surplus = std::min(kMostSurplusClients, files / 8);
    const size_t available = files - surplus - std::min(kMostOtherFiles, files / 2);
    size_t& most = service.options.max_connections;
    if (available < most) {
      log::info("Taking at most {} connections, as `ulimit -Hn` allows {} open files", available,
                files);
      most = available;
      service.connection_setting = "its limit on open files (ulimit -Hn)";
    }
    most_clients = most + surplus;
  }

  void run() {
    name_thread("http");
    block_broken_pipe_signal();
    while (!io.stopped()) {
      try {
        io.run();
      } catch (const std::exception& error) {
        log::error("a connection failed: {}", error.what());
      }
    }
  }

  void wait_for_clients(Acceptor& acceptor) {
    acceptor.socket.async_wait(asio::posix::descriptor_base::wait_read,
                               [this, &acceptor](const error_code&) { accept(acceptor); });
  }

  void accept(Acceptor& acceptor) {
    if (!acceptor.socket.is_open()) return;
    for (int i = 0; i < kAcceptsPerTurn; ++i) {
      if (connections.size() >= most_clients) {
        return pause_accepting(acceptor, fmt::format("raise {}", service.connection_setting));
      }
      Client client = accept_client(acceptor.socket.native_handle());
      if (client.error == std::errc::operation_would_block) break;
      if (client.error == std::errc::connection_aborted) continue;
      if (client.error) return pause_accepting(acceptor, client.error.message());
      try {
        const auto connection = std::make_shared<Connection>(io, std::move(client), service);
        connections.insert(connection);
        service.open_connections = connections.size();
        connection->start();
      } catch (const std::exception& error) {
        return pause_accepting(acceptor, error.what());
      }
    }
    wait_for_clients(acceptor);
  }

  /// While descriptors or memory are short, clients wait in the kernel's backlog.
  void pause_accepting(Acceptor& acceptor, const std::string& cause) {
    if (Clock::now() >= next_warning) {
      log::warning("new connections must wait, with {} open: {}", connections.size(), cause);
      next_warning = Clock::now() + kAcceptWarningInterval;
    }
    acceptor.pause.expires_after(kAcceptPause);
    acceptor.pause.async_wait([this, &acceptor](const error_code&) { accept(acceptor); });
  }

  /// Returns a copy to iterate over, since a connection that closes removes itself from the set.
  std::vector<std::shared_ptr<Connection>> open_connections() const {
    return {connections.begin(), connections.end()};
  }

  void sweep() {
    if (stopping && connections.empty()) return;
    sweep_timer.expires_after(kSweepInterval);
    sweep_timer.async_wait([this](const error_code&) { sweep(); });
    const Clock::time_point now = Clock::now();
    for (const auto& connection : open_connections()) connection->check_deadlines(now);
  }

  void stop_accepting() {
    socket_file.reset();
    for (Acceptor& acceptor : acceptors) {
      acceptor.socket.close();
      acceptor.pause.cancel();
    }
  }

  void drain() {
    stop_accepting();
    for (const auto& connection : open_connections()) connection->drain();
  }

  /// Stops every connection and timer, so that `io.run()` runs out of work and returns.
  void wind_down() {
    stopping = true;
    stop_accepting();
    sweep_timer.cancel();
    const Clock::time_point deadline = Clock::now() + kFlushTime;
    for (const auto& connection : open_connections()) connection->stop(deadline);
  }

  std::mutex lifecycle;  // Guards `thread` and `bound.sockets`.
  std::thread thread;
  BoundPort bound;

  asio::io_context io{1};
  Service service;
  std::list<Acceptor> acceptors;
  std::optional<SocketFile> socket_file;
  std::unordered_set<std::shared_ptr<Connection>> connections;
  Timer sweep_timer{io};
  Clock::time_point next_warning;
  size_t most_clients = 0;
  bool stopping = false;
};

Server::Server(const ServerOptions& options) : state_(std::make_shared<State>(options)) {}

Server::~Server() { stop(); }

int Server::port() const { return state_->bound.port; }

std::string Server::address() const {
  const ServerOptions& options = state_->service.options;
  if (!options.unix_socket.empty()) return "unix:" + options.unix_socket;
  std::string host = options.host.empty() ? "127.0.0.1" : options.host;
  if (host == kEveryInterface) host = "0.0.0.0";
  if (host.find(':') != std::string::npos && !host.starts_with('[')) host = "[" + host + "]";
  return fmt::format("{}://{}:{}", state_->service.tls ? "https" : "http", host, port());
}

void Server::start(Handler handler) {
  State& state = *state_;
  const std::lock_guard lock(state.lifecycle);
  FOVEAL_CHECK(!state.bound.sockets.empty());
  start_listening(state.bound);
  state.service.handler = std::move(handler);
  for (UniqueFd& socket : state.bound.sockets) {
    state.wait_for_clients(state.acceptors.emplace_back(state.io, socket.release()));
  }
  state.bound.sockets.clear();
  state.sweep();
  state.thread = std::thread([&state] { state.run(); });
}

void Server::drain() {
  State& state = *state_;
  const std::lock_guard lock(state.lifecycle);
  if (!state.thread.joinable()) return;
  std::packaged_task<void()> task([&state] { state.drain(); });
  std::future<void> done = task.get_future();
  asio::post(state.io, [task = std::move(task)]() mutable { task(); });
  done.get();
}

int Server::open_requests() const { return state_->service.open_replies; }

void Server::stop() {
  State& state = *state_;
  const std::lock_guard lock(state.lifecycle);
  state.bound.sockets.clear();
  if (!state.thread.joinable()) return;
  asio::post(state.io, [&state] { state.wind_down(); });
  state.thread.join();
}

}  // namespace foveal::http
