#pragma once

#include "cli/flags.h"

namespace foveal::load {

const cli::Command& bench_serve_command();

}  // namespace foveal::load
