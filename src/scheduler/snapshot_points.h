#pragma once

#include <vector>

#include "cache/prefix_cache.h"
#include "scheduler/scheduler.h"
#include "scheduler/sequence.h"

namespace foveal {

/// Returns the lengths, ascending, at which a sequence resuming at `hit` should snapshot its
/// recurrent state, because a later prompt is likely to branch off there. Each ends a chunk.
std::vector<int> snapshot_points(const SchedulerConfig& config, const Sequence& sequence,
                                 const PrefixCache::Hit& hit);

}  // namespace foveal
