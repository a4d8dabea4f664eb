#pragma once

#include <span>
#include <string>

namespace foveal::cli {

/// `foveal read`: runs a prompt over each page of some files. Returns the exit status.
int run_read(std::span<const std::string> words);

}  // namespace foveal::cli
