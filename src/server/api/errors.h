#pragma once

#include <exception>
#include <string>
#include <string_view>

namespace foveal {

enum class ErrorShape { kOpenAi, kAnthropic };

/// The shape that clients of the route at `path` expect.
ErrorShape error_shape_of(std::string_view path);

/// Whether `path` is `root` or lies below it.
bool is_under(std::string_view path, std::string_view root);

/// An error as a client is told of it.
struct ApiError {
  int status = 500;
  std::string type;  // Empty: the usual one for the status.
  std::string message;
  std::string param;  // Empty if no field is at fault.

  /// Anything but a RequestError is logged, and becomes a 500, or a 503 if memory ran out.
  static ApiError from(const std::exception_ptr& error);

  std::string_view type_name() const;
  std::string json(ErrorShape shape = ErrorShape::kOpenAi) const;

  /// The message as the access log gives it: without the start of a misplaced string, which may
  /// be a prompt.
  std::string reason() const;
};

}  // namespace foveal
