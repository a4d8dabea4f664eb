#pragma once

#include "cli/serve_options.h"

namespace foveal::cli {

/// Serves until SIGINT or SIGTERM arrives or the engine fails, and returns the exit status. It
/// takes over those signals, so call it once, before any thread starts. Throws LoadError.
int serve(const ServeOptions& options);

}  // namespace foveal::cli
