#pragma once

#include <span>
#include <string>

namespace foveal::cli {

/// `foveal doctor`. Returns the exit status; throws UsageError.
int run_doctor(std::span<const std::string> words);

}  // namespace foveal::cli
