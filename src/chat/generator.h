#pragma once

#include <exception>
#include <memory>
#include <mutex>
#include <vector>

#include "base/worker_pool.h"
#include "chat/cancellation.h"
#include "chat/metrics/metrics.h"
#include "chat/output/reply.h"
#include "chat/output/reply_size.h"
#include "chat/request/request.h"
#include "engine/engine.h"

namespace foveal {

struct OutputPlan;

/// A request that has passed every check.
struct Admission {
  std::vector<PreparedPrompt> prompts;
  std::vector<int> max_tokens;  // For each prompt.
  GenerationParams params;      // Normalized.
  std::shared_ptr<const OutputPlan> output;
  std::shared_ptr<ReplyListener> listener;
  std::shared_ptr<Cancellation> cancellation;  // Held until the engine has let go of every choice.
  ReplySize reply_size;
  Metrics::Clock::time_point arrival = Metrics::Clock::now();
};

/// Runs requests on the engine, and turns their tokens into deltas on one thread of its own. It
/// must outlive the requests.
class Generator {
 public:
  /// Throws LoadError for bad options, which must outlive it.
  Generator(Engine& engine, Metrics& metrics, const ChatOptions& options)
      : engine_(&engine), metrics_(&metrics), options_(&options) {}

  /// Submits every choice. From here on, all results and errors go to the listener.
  void run(Admission admission);

 private:
  class Generation;

  struct PendingUpdate {
    std::shared_ptr<Generation> generation;
    int choice = 0;
    RequestUpdate update;
  };

  std::vector<Engine::Submission> start_beam_searches(
      const std::vector<Engine::Submission>& choices, const Admission& admission);
  void enqueue_update(PendingUpdate pending);
  void deliver();

  Engine* engine_;
  Metrics* metrics_;
  const ChatOptions* options_;
  std::mutex mutex_;
  std::vector<PendingUpdate> inbox_;
  WorkerPool output_thread_{"foveal-output", 1};
  WorkerPool beam_thread_{"foveal-beams", 1};
};

}  // namespace foveal
