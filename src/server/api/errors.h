#pragma once

#include <exception>
#include <functional>
#include <map>
#include <string>

namespace foveal {

enum class ErrorShape { kOpenAi, kAnthropic };

/// An error as a client is told of it.
struct ApiError {
  int status = 500;
  std::string type;  // Empty: the usual one for the status.
  std::string message;
  std::string param;  // Empty if no field is at fault.

  /// Anything but a RequestError is logged, and becomes a 500, or a 503 if memory ran out.
  static ApiError from(const std::exception_ptr& error);

  std::string json(ErrorShape shape = ErrorShape::kOpenAi) const;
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
