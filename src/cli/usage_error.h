#pragma once

#include "base/error.h"

namespace foveal::cli {

/// A command line, config file or variable that cannot be followed. The program exits with 2.
class UsageError : public Error {
 public:
  using Error::Error;
};

}  // namespace foveal::cli
