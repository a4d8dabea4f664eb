#include "cli/serve.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "base/system.h"

namespace foveal::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kPollInterval{20};
// After the engine is stopped: time for its errors to reach the clients.
constexpr std::chrono::seconds kErrorGrace{1};
// After a failure: time for open requests to get their errors, and for /health to be seen failing.
constexpr std::chrono::seconds kFailureGrace{2};

enum class Phase { kLoading, kServing, kStopping };

// Static, since the thread that watches for signals outlives `serve`.
std::atomic<Phase> phase = Phase::kLoading;

// While serving, a signal asks for an orderly stop. At any other time it ends the process at once:
// a load holds nothing to save, and a download resumes.
void watch_for_signals() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);  // The log may meet a limit on file size.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread([signals] {
    name_thread("signals");
    for (int number = 0; sigwait(&signals, &number) == 0;) {
      if (phase.exchange(Phase::kStopping) == Phase::kServing) continue;
      log::info("Interrupted");
      std::_Exit(128 + number);
    }
  }).detach();
}

/// Polls, since signals, the engine and the server have no event in common.
template <class Condition>
void wait_until(Clock::time_point deadline, const Condition& holds) {
  while (!holds() && Clock::now() < deadline) std::this_thread::sleep_for(kPollInterval);
}

/// Lets open requests run for up to `timeout`, and ends the rest with an error. Returns the
/// engine's failure, if it had one meanwhile.
std::optional<std::string> drain(http::Server& server, Engine& engine,
                                 std::chrono::milliseconds timeout) {
  const auto all_answered = [&] { return server.open_requests() == 0; };
  server.drain();
  if (const int open = server.open_requests(); open > 0 && timeout.count() > 0) {
    log::info("Shutting down; waiting up to {} s for open requests ({}), or for a second signal",
              std::chrono::duration<double>(timeout).count(), open);
    wait_until(Clock::now() + timeout, all_answered);
  } else {
    log::info("Shutting down");
  }
  if (const int open = server.open_requests()) {
    log::warning("Ending open requests ({}); a longer --shutdown-timeout lets them finish", open);
  }
  std::optional<std::string> failure = engine.failure();
  engine.stop();
  wait_until(Clock::now() + kErrorGrace, all_answered);
  return failure;
}

}  // namespace

int serve(const ServeOptions& options) {
  const Clock::time_point launch = Clock::now();
  watch_for_signals();

  log::set_level(options.log_level);

  // Declared first, since the server's handler must go before the engine does.
  std::unique_ptr<Engine> engine;
  http::Server server(options.http);
  if (options.http.host.empty() && options.http.unix_socket.empty()) {
    log::info(
        "Listening on loopback only; to serve other machines, pass --api-key KEY, or --host "
        "0.0.0.0 to let in anyone");
  }
  engine = load_engine(options);
  ApiOptions api = options.api;
  api.chat_template = options.engine.chat_template;
  server.start(make_api(*engine, options.chat, api));

  phase = Phase::kServing;
  log::info("Serving {} at {} (ready in {:.1f} s)", options.api.served_model_names.front(),
            server.address(), std::chrono::duration<double>(Clock::now() - launch).count());
  wait_until(Clock::time_point::max(),
             [&] { return phase != Phase::kServing || engine->failure(); });
  phase = Phase::kStopping;

  std::optional<std::string> failure = engine->failure();
  if (!failure) failure = drain(server, *engine, options.shutdown_timeout);
  if (failure) {
    log::error("The engine has stopped: {}", *failure);
    engine->stop();  // Other replicas may still hold requests.
    std::this_thread::sleep_for(kFailureGrace);
  }
  server.stop();
  return failure ? EXIT_FAILURE : EXIT_SUCCESS;
}

}  // namespace foveal::cli
