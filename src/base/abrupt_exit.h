#pragma once

namespace foveal {

/// Makes the process skip the teardown of its libraries when it exits, keeping its exit status. The
/// teardown of a GPU driver would wait forever for a device that no longer answers.
void skip_teardown_at_exit();

}  // namespace foveal
