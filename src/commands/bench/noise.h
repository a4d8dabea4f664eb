#pragma once

#include <cstdint>
#include <string>

#include "commands/bench/options.h"

namespace foveal::load {

/// A data URL of random pixels: a JPEG, or a list of them for a shape of several frames.
std::string noise_url(const MediaShape& shape, uint64_t key);

}  // namespace foveal::load
