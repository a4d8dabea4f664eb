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

/// Hands a batch's requests to the server's routes, and writes their results in input order. What
/// it holds at once is bounded in bytes.
class BatchRunner {
 public:
  /// Without `max_inflight`, it keeps a fixed number of requests ready beyond those that run.
  /// `engine` and `api` must outlive it.
  BatchRunner(const Engine& engine, const http::Handler& api, std::optional<int> max_inflight);

  /// Throws Error on a signal, or if the engine, the input or the output fails.
  void run(BatchInput& input, BatchOutput& output, BatchProgress& progress,
           const StopSignals& signals);

  int64_t written() const { return written_; }
  int64_t failed() const;

  /// The input's first line without a result.
  int64_t next_line() const { return last_written_line_ + 1; }

 private:
  struct Window;
  class Answer;

  bool has_room() const;
  void submit(BatchRequest request);

  const Engine* engine_;
  const http::Handler* api_;
  std::optional<int> max_inflight_;
  std::shared_ptr<Window> window_;
  int64_t written_ = 0;
  int64_t last_written_line_ = 0;
};

}  // namespace foveal::cli
