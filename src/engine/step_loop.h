#pragma once

#include <memory>

#include "engine/backlog.h"
#include "engine/engine.h"
#include "runner/rank_group.h"

namespace foveal {

struct EngineParts {
  ModelInfo info;
  SchedulerConfig scheduling;
  Backlog::Limits queue_limits;
  std::unique_ptr<RankGroup> rank_group;
  int steps_in_flight = Runner::kMostInFlight;
  uint64_t seed = 0;  // For requests that bring none.
};

/// Starts the engine thread.
std::unique_ptr<Engine> start_engine(EngineParts parts);

}  // namespace foveal
