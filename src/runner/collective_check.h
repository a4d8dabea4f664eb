#pragma once

#include "layers/rank.h"
#include "layers/workspace.h"

namespace foveal {

/// The least workspace that the check takes.
inline constexpr size_t kCollectiveCheckBytes = size_t{1} << 20;

/// Runs each kind of collective on known values, in `free_bytes` of the workspace, and throws
/// LoadError if one arrives wrong. That also makes NCCL open its connections, and allocate their
/// memory, before the cache is sized.
void check_collectives(Workspace& workspace, Rank rank, size_t free_bytes);

}  // namespace foveal
