#pragma once

#include <vector>

#include "cache/prefix_cache.h"
#include "scheduler/scheduler.h"
#include "scheduler/sequence.h"

namespace foveal {

/// The lengths, in order, at which a sequence that resumes at `hit` should keep its recurrent state
/// because a later prompt is likely to part from it there. Each ends a chunk.
std::vector<int> snapshot_points(const SchedulerConfig& config, const Sequence& sequence,
                                 const PrefixCache::Hit& hit);

}  // namespace foveal
