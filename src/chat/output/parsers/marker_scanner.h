#pragma once

#include <span>
#include <string>
#include <string_view>

namespace foveal {

constexpr std::string_view kWhiteSpace = " \t\r\n";
constexpr bool is_white_space(char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; }
constexpr bool is_blank(std::string_view text) {
  return text.find_first_not_of(kWhiteSpace) == std::string_view::npos;
}

/// Finds markers such as `</think>` in text that comes byte by byte. It withholds only what may
/// still become one.
class MarkerScanner {
 public:
  /// Returns the marker that `byte` completes, or nothing. Appends to `plain` the bytes that are
  /// now known to be part of none. No marker may start with another.
  std::string_view push(char byte, std::span<const std::string_view> markers, std::string& plain);

  std::string_view withheld() const { return withheld_; }

  /// Returns the withheld bytes, and forgets them.
  std::string release();

 private:
  std::string withheld_;
};

}  // namespace foveal
