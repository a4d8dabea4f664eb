#pragma once

#include <functional>

namespace foveal {

/// Calls `body(i)` for each i below `count`, all at once and the first on this thread. When all
/// have ended, it rethrows the exception of the lowest i that had one.
void in_parallel(int count, const std::function<void(int)>& body);

}  // namespace foveal
