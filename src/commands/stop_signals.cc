#include "commands/stop_signals.h"

#include <atomic>
#include <csignal>
#include <cstdlib>

namespace foveal::cli {
namespace {

constexpr int kSignalStatusBase = 128;

std::atomic<int> noted_signal = 0;

void note_signal(int number) {
  if (noted_signal.exchange(number) != 0) std::_Exit(kSignalStatusBase + number);
}

void handle_stop_signals(void (*handler)(int)) {
  std::signal(SIGINT, handler);
  std::signal(SIGTERM, handler);
  if (std::signal(SIGHUP, handler) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);  // Under nohup.
}

}  // namespace

StopSignals::StopSignals() {
  noted_signal = 0;
  handle_stop_signals(note_signal);
}

StopSignals::~StopSignals() { handle_stop_signals(SIG_DFL); }

int StopSignals::received() const { return noted_signal; }

int StopSignals::exit_status() const { return kSignalStatusBase + noted_signal; }

}  // namespace foveal::cli
