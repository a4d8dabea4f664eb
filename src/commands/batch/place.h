#pragma once

#include <filesystem>
#include <optional>

#include "net/url.h"

namespace foveal::cli {

/// Where a batch is read from or written to.
struct BatchPlace {
  std::optional<Url> url;
  std::filesystem::path path;       // Unless there is a URL.
  bool is_standard_stream = false;  // The path is then that stream's device.
  std::filesystem::path scratch;    // The folder for a copy of what is not a plain file.
};

}  // namespace foveal::cli
