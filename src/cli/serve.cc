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

constexpr std::chrono::milliseconds kPollInterval{50};
// After a failure: time for open requests to get their errors, and for /health to be seen failing.
constexpr std::chrono::seconds kFailureGrace{2};

enum class Phase { kLoading, kServing, kStopping };

// Static, since the thread that watches for signals outlives `serve`.
std::atomic<Phase> phase = Phase::kLoading;

// While serving, a signal asks for an orderly stop. At any other time it ends the process at once:
// a load holds nothing to save, and a download resumes.
void watch_for_signals() {
  std::signal(SIGPIPE, SIG_IGN);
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

std::string url_of(const std::string& host, int port) {
  if (host.find(':') != std::string::npos) return fmt::format("http://[{}]:{}", host, port);
  return fmt::format("http://{}:{}", host.empty() ? "0.0.0.0" : host, port);
}

int wait_for_stop(const Engine& engine) {
  while (phase == Phase::kServing) {
    if (const std::optional<std::string> failure = engine.failure()) {
      phase = Phase::kStopping;
      log::error("The engine has stopped: {}", *failure);
      std::this_thread::sleep_for(kFailureGrace);
      return EXIT_FAILURE;
    }
    std::this_thread::sleep_for(kPollInterval);
  }
  log::info("Shutting down");
  return EXIT_SUCCESS;
}

}  // namespace

int serve(const ServeOptions& options) {
  const Clock::time_point launch = Clock::now();
  watch_for_signals();

  // Declared first, since the server's handler must go before the engine does.
  std::unique_ptr<Engine> engine;
  http::Server server(options.http);
  engine = load_engine(options);
  server.start(make_api(*engine, options.chat, options.api));

  phase = Phase::kServing;
  log::info("Serving {} at {} (ready in {:.1f} s)", options.api.served_model_names.front(),
            url_of(options.http.host, server.port()),
            std::chrono::duration<double>(Clock::now() - launch).count());
  const int status = wait_for_stop(*engine);
  server.stop();
  return status;
}

}  // namespace foveal::cli
