#pragma once

namespace foveal {

/// From now on, the process leaves with its exit status but without tearing libraries down: a
/// driver would wait there for a device that no longer answers.
void skip_teardown_at_exit();

}  // namespace foveal
