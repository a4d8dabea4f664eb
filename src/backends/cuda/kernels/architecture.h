#pragma once

namespace foveal::cuda {

/// The architecture, such as 90, of the code in this build that the current GPU runs; 0 if none.
int compiled_architecture();

}  // namespace foveal::cuda
