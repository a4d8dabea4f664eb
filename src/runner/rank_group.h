#pragma once

#include <chrono>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "ops/collective.h"
#include "runner/runner.h"

namespace foveal {

/// The ranks of one model, which all run each step. Each has a thread that enqueues its work, so
/// that the engine can plan the next step meanwhile, and another that waits for its device, so that
/// the engine never waits on one that is lost. Whatever a call throws leaves the group unusable.
class RankGroup {
 public:
  struct Member {
    std::unique_ptr<Backend> backend;
    std::unique_ptr<Collective> collective;  // Null if the model runs no collectives.
    std::unique_ptr<Runner> runner;
  };

  /// `probe` and `collect` throw DeviceError if a rank keeps them waiting for over `timeout`.
  RankGroup(std::vector<Member> members, std::optional<std::chrono::milliseconds> timeout);
  RankGroup(const RankGroup&) = delete;
  RankGroup& operator=(const RankGroup&) = delete;

  /// If a device no longer answers, its threads and the model's memory are left behind.
  ~RankGroup();

  /// As in Runner, on every rank.
  void connect();
  void start(int pages);
  void probe();

  void submit(std::shared_ptr<const StepPlan> plan);

  /// Blocks for the oldest step in flight.
  StepResult collect();

  /// The encoder times of rank 0, which waits for the others' rows. Any thread may call it.
  TimeHistogram encoder_times() const;

 private:
  struct Job;
  class Impl;

  std::unique_ptr<Impl> impl_;
  std::optional<std::chrono::milliseconds> timeout_;
  std::deque<std::shared_ptr<Job>> in_flight_;
  int64_t submitted_ = 0;
};

}  // namespace foveal
