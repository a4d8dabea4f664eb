#pragma once

#include <span>
#include <string>

namespace foveal::cli {

/// `foveal run-batch`, given the words that follow it. Returns the exit status, or throws Error.
int run_batch(std::span<const std::string> words);

}  // namespace foveal::cli
