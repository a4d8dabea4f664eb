#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "base/time_histogram.h"
#include "layers/model.h"
#include "runner/batch_buffer.h"
#include "runner/encoding.h"
#include "runner/passes.h"
#include "runner/pooled_output.h"
#include "runner/sampling.h"
#include "runner/step_output.h"
#include "scheduler/step.h"

namespace foveal {

/// Runs step plans on one rank. Rank 0 alone samples, and sends the others its tokens.
class Runner {
 public:
  static constexpr int kMostInFlight = 2;

  struct Config {
    PassLimits limits;
    CacheLayout layout;
    Rank rank;
    WorkspaceBytes workspaces;
    int encoder_cache_rows = 0;
  };

  /// Reserves all device memory but the cache's. `model` was loaded on `backend`.
  Runner(Backend& backend, Model model, const Config& config, const Sampling::Config& sampling);

  /// Joins the other ranks, if there are any, and checks their collectives.
  void connect();

  /// Reserves the cache, and captures a graph for each size of decode step, with and without
  /// drafts.
  void start(int pages);

  /// Has an idle device do a little work and waits for it, which throws if it is lost.
  void probe();

  /// `slot` is below kMostInFlight, and is free again once it has been waited for.
  void enqueue(const StepPlan& plan, int slot);

  /// Blocks until the step in `slot` is done. Another thread may call it. Only rank 0 has results.
  StepResult wait(int slot);

  /// How long the encoder ran, in each finished step that had media. Any thread may call it.
  TimeHistogram encoder_times() const;

 private:
  struct DecodeGraph {
    std::unique_ptr<Graph> graph;
    Matrix logits;
  };

  /// Times a part of a step.
  struct PartClock {
    std::unique_ptr<Stopwatch> stopwatch;
    bool was_started = false;  // By the step in its slot.
  };

  StepOutput make_step_output() const;
  void reserve_cache(int pages);
  void capture(int sequences);
  void capture_verifying(int rows);
  void capture_drafting(int sequences);
  void launch(Graph& graph);
  void encode(const StepPlan& plan);
  void run_drafter(const StepPlan& plan, int position, StepOutput& step_output);
  const TokenId* latest_tokens() const;
  Step step_of(const BatchBuffer::Contents& contents);
  bool replay(const StepPlan& plan, std::span<const LogitRow> sampled_rows,
              StepOutput& step_output);
  void run_passes(const StepPlan& plan, std::span<const LogitRow> sampled_rows,
                  StepOutput& step_output);
  void sample(const StepPlan& plan, std::span<const LogitRow> sampled_rows, Matrix logits,
              StepOutput& step_output);
  void send_tokens();
  void copy_pages(std::span<const PageCopy> copies);

  Backend& backend_;
  Model model_;
  Config config_;
  Collective* collective_;
  Workspace workspace_;
  std::optional<Workspace> encoder_workspace_;
  std::optional<SlicedEncoding> sliced_;
  BatchBuffer batch_;
  std::unique_ptr<Sampling> sampling_;  // Null except on rank 0.
  std::array<StepOutput, kMostInFlight> step_outputs_;
  std::vector<PooledOutput> pooled_outputs_;  // By slot, on rank 0 of a pooling model.
  std::array<PartClock, kMostInFlight> encoder_clocks_;
  std::array<PartClock, kMostInFlight> drafter_clocks_;
  mutable std::mutex times_mutex_;
  TimeHistogram encoder_times_;
  Buffer sent_tokens_;  // With a collective: a copy of the sampler's latest tokens.
  Buffer drafts_;       // With a drafter: a copy of the latest tokens after each of its passes.
  Buffer encoder_memory_;
  Matrix encoder_cache_;
  Buffer cache_memory_;
  Buffer places_memory_;
  CacheArena cache_;
  std::map<int, DecodeGraph> graphs_;            // By the number of sequences.
  std::map<int, DecodeGraph> verifying_graphs_;  // By the number of rows.
  std::map<int, DecodeGraph> drafting_graphs_;   // By the number of sequences.
};

}  // namespace foveal
