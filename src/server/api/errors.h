#pragma once

#include <exception>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace foveal {

enum class ErrorShape { kOpenAi, kAnthropic };

/// The shape that clients of the route at `path` expect.
ErrorShape error_shape_of(std::string_view path);

/// An error as a client is told of it.
struct ApiError {
  int status = 500;
  std::string type;  // Empty: the usual one for the status.
  std::string message;
  std::string param;  // Empty if no field is at fault.

  /// Anything but a RequestError is logged, and becomes a 500, or a 503 if memory ran out.
  static ApiError from(const std::exception_ptr& error);

  std::string json(ErrorShape shape = ErrorShape::kOpenAi) const;

  /// The message as the access log gives it: without the start of a misplaced string, which may
  /// be a prompt.
  std::string reason() const;
};

/// Where the fields of a translated request are in the caller's own.
class FieldOrigins {
 public:
  /// `origin` stands for `path`, also where that starts a longer one.
  void add(std::string path, std::string origin);

  /// The same error, blamed on the caller's field.
  ApiError restate(ApiError error) const;

 private:
  std::map<std::string, std::string, std::less<>> origins_;
};

}  // namespace foveal
