#pragma once

#include <array>
#include <deque>
#include <future>
#include <map>
#include <memory>

#include "base/worker_pool.h"
#include "layers/model.h"
#include "runner/batch_buffer.h"
#include "runner/readout.h"
#include "runner/sampling.h"
#include "scheduler/step.h"

namespace foveal {

/// Runs step plans on one rank. A thread of its own enqueues them, so that the engine can plan the
/// next step meanwhile, even where the back end works before it returns.
class Runner {
 public:
  static constexpr int kMostInFlight = 2;

  struct Config {
    PassLimits limits;
    CacheLayout layout;
    size_t workspace_bytes = 0;
    int encoder_cache_rows = 0;
    Sampling::Config sampling;
  };

  /// Reserves all device memory but the cache's. `model` was loaded on `backend`.
  Runner(Backend& backend, Model model, const Config& config);

  /// Reserves the cache, and captures a graph for each size of decode step.
  void start(int pages);

  void submit(std::shared_ptr<const StepPlan> plan);

  /// Blocks for the oldest step in flight. Whatever it throws leaves the runner unusable.
  StepResult collect();

 private:
  struct DecodeGraph {
    std::unique_ptr<Graph> graph;
    Matrix logits;
  };

  struct InFlight {
    std::future<void> enqueued;
    Readout* readout;
  };

  void reserve_cache(int pages);
  void capture(int sequences);
  Step step_of(const BatchBuffer::Contents& contents);
  void enqueue(const StepPlan& plan, Readout& readout);
  bool replay(const StepPlan& plan, std::span<const Pick> picks, Readout& readout);
  void run_passes(const StepPlan& plan, std::span<const Pick> picks, Readout& readout);
  void copy_pages(std::span<const PageCopy> copies);

  Backend& backend_;
  Model model_;
  Config config_;
  Workspace workspace_;
  BatchBuffer batch_;
  Sampling sampling_;
  std::array<Readout, kMostInFlight> readouts_;
  Buffer encoder_memory_;
  Matrix encoder_cache_;
  Buffer cache_memory_;
  Buffer places_memory_;
  CacheArena cache_;
  std::map<int, DecodeGraph> graphs_;  // By the number of sequences.

  int64_t submitted_ = 0;
  std::deque<InFlight> in_flight_;
  WorkerPool thread_{"foveal-rank", 1};  // Last, so that it ends first.
};

}  // namespace foveal
