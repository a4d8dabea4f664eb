#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "commands/batch/batch_input.h"
#include "commands/batch/batch_output.h"
#include "commands/batch/batch_progress.h"
#include "commands/stop_signals.h"
#include "engine/engine.h"
#include "server/http/http_server.h"

namespace foveal::cli {

/// Hands a batch's requests to the server's routes, and saves each result as it comes. What it
/// holds at once is bounded in bytes.
class BatchRunner {
 public:
  /// Without `max_inflight`, it keeps a fixed number of requests ready beyond those that run.
  /// `engine` and `api` must outlive it.
  BatchRunner(const Engine& engine, const http::Handler& api, std::optional<int> max_inflight);

  /// Runs the requests that `output` lacks. Throws Error on a signal, or if the engine, the input
  /// or the output fails.
  void run(BatchInput& input, BatchOutput& output, BatchProgress& progress,
           const StopSignals& signals);

 private:
  struct Window;
  class Answer;

  bool has_room() const;
  void submit(BatchRequest request);
  void save_finished(BatchOutput& output, const StopSignals& signals);

  const Engine* engine_;
  const http::Handler* api_;
  std::optional<int> max_inflight_;
  std::shared_ptr<Window> window_;
};

}  // namespace foveal::cli
