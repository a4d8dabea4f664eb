#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace foveal {

/// The root of foveal's errors. A message names the thing, the value found and the way out.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

/// A checkpoint or a setting that foveal cannot start with.
class LoadError : public Error {
 public:
  using Error::Error;
};

/// A device that failed. It stops the engine.
class DeviceError : public Error {
 public:
  using Error::Error;
};

/// A broken invariant: a fault in foveal itself.
class InternalError : public Error {
 public:
  using Error::Error;
};

/// A fault in one request. It fails that request alone.
class RequestError : public Error {
 public:
  enum class Kind {
    kBadValue,     // Out of range, undecodable, too long, or asking for what is not built.
    kBadSchema,    // Not JSON, a wrong type, or a missing field.
    kNotFound,     // An unknown model.
    kUnusableUrl,  // A media URL that is well formed but yields nothing.
    kUnavailable,  // The queue is full or the engine has stopped.
  };

  /// `field` is a path such as `messages[0].content[1]`, or empty where only a caller knows it.
  template <class... Args>
  RequestError(Kind kind, std::string field, fmt::format_string<Args...> format, Args&&... args)
      : Error("{}{}{}", field, field.empty() ? "" : ": ",
              fmt::format(format, std::forward<Args>(args)...)),
        kind_(kind),
        field_(std::move(field)) {}

  Kind kind() const { return kind_; }
  const std::string& field() const { return field_; }

  /// The same error, blamed on `field` unless it already names one.
  RequestError at(std::string field) const {
    return field_.empty() ? RequestError(kind_, std::move(field), "{}", what()) : *this;
  }

 private:
  Kind kind_;
  std::string field_;
};

/// The common case of RequestError: `throw bad_value("top_p", "must be at most 1, not {}", p);`
template <class... Args>
RequestError bad_value(std::string field, fmt::format_string<Args...> format, Args&&... args) {
  return {RequestError::Kind::kBadValue, std::move(field), format, std::forward<Args>(args)...};
}

[[noreturn]] void fail_check(const char* condition, const char* file, int line);

/// Throws InternalError unless an invariant holds. It stays on in release builds.
#define FOVEAL_CHECK(condition) \
  ((condition) ? void() : ::foveal::fail_check(#condition, __FILE_NAME__, __LINE__))

/// Text from outside, made fit for a message: quoted, escaped, valid UTF-8, and cut at `max_bytes`.
std::string quote(std::string_view text, size_t max_bytes = 120);

}  // namespace foveal
