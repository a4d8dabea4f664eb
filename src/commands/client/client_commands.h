#pragma once

#include <span>
#include <string>

namespace foveal::cli {

/// `foveal chat` and `foveal complete`, given the words that follow. Each returns the exit status,
/// or throws Error.
int run_chat(std::span<const std::string> words);
int run_complete(std::span<const std::string> words);

}  // namespace foveal::cli
