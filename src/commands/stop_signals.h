#pragma once

namespace foveal::cli {

/// While one exists, SIGINT, SIGTERM and SIGHUP are noted instead of ending the process. A second
/// signal ends it at once.
class StopSignals {
 public:
  StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals();

  /// The signal's number, or 0.
  int received() const;

  /// As shells report an end by that signal.
  int exit_status() const;
};

}  // namespace foveal::cli
