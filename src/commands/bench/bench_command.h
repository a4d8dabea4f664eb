#pragma once

#include <span>
#include <string>

namespace foveal {

/// `foveal bench`, given the words after it. Returns the exit status: 1 if no request succeeded.
/// Throws cli::UsageError for a bad flag.
int run_bench(std::span<const std::string> words);

}  // namespace foveal
