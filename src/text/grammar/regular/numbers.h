#pragma once

#include <optional>
#include <string>

#include "text/grammar/regular/dfa.h"

namespace foveal {

/// Limits on a JSON number. Each is a decimal without an exponent, such as `-0.25`.
struct NumberLimits {
  struct Bound {
    std::string value;
    bool exclusive = false;
    auto operator<=>(const Bound&) const = default;
  };

  bool integer = false;
  std::optional<Bound> lower;
  std::optional<Bound> upper;
  std::optional<std::string> multiple_of;  // Above zero.

  auto operator<=>(const NumberLimits&) const = default;
};

/// Accepts the numbers within the limits, written without an exponent. It compares them digit by
/// digit, so its size follows the digits of a bound and not the width of the range. Throws
/// RequestError if it is too large.
Dfa number_automaton(const NumberLimits& limits);

}  // namespace foveal
