#pragma once

#include <exception>
#include <string>

namespace foveal {

/// An error as OpenAI's clients expect it.
struct ApiError {
  int status = 500;
  std::string type;  // Empty: the usual one for the status.
  std::string message;
  std::string param;  // Empty if no field is at fault.

  /// Anything but a RequestError is logged, and becomes a 500.
  static ApiError from(const std::exception_ptr& error);

  std::string json() const;
};

}  // namespace foveal
