#pragma once

#include <fmt/format.h>

#include <string_view>
#include <utility>

namespace foveal::log {

enum class Level { kDebug, kInfo, kWarning, kError, kOff };

void set_level(Level level);
bool enabled(Level level);

/// Writes one line to standard error. Control characters are escaped, so that text from a
/// request cannot forge a line or drive a terminal.
void write(Level level, std::string_view message);

template <class... Args>
void debug(fmt::format_string<Args...> format, Args&&... args) {
  if (enabled(Level::kDebug))
    write(Level::kDebug, fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kInfo, fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
void warning(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kWarning, fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
void error(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kError, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace foveal::log
