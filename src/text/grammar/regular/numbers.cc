#include "text/grammar/regular/numbers.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"

namespace foveal {
namespace {

/// A number's digits, without the zeros that lead its whole part or end its fraction.
struct Decimal {
  Decimal() = default;
  explicit Decimal(std::string_view text) : negative(text.starts_with('-')) {
    text.remove_prefix(std::min(text.find_first_not_of("-0"), text.size()));
    const size_t point = std::min(text.find('.'), text.size());
    whole = text.substr(0, point);
    fraction = text.substr(std::min(point + 1, text.size()));
    fraction.resize(fraction.find_last_not_of('0') + 1);
    negative &= !whole.empty() || !fraction.empty();
  }

  bool negative = false;
  std::string whole;
  std::string fraction;
};

class NumberReader {
 public:
  enum class Part { kStart, kSign, kZero, kWhole, kPoint, kFraction };

  /// What is known after some characters of a number.
  struct Reading {
    Part part = Part::kStart;
    bool negative = false;
    bool nonzero = false;
    size_t digits = 0;            // Of this part, counted no further than they matter.
    std::array<int, 2> orders{};  // Of those digits against each bound's: -1, 0 or 1.
    int64_t remainder = 0;
    auto operator<=>(const Reading&) const = default;
  };

  explicit NumberReader(const NumberLimits& limits)
      : limits_(limits),
        bounds_{limits.lower ? Decimal(limits.lower->value) : Decimal(),
                limits.upper ? Decimal(limits.upper->value) : Decimal()} {
    if (!limits.multiple_of) return;
    // A multiple of 0.25 is a number whose hundredfold is a multiple of 25.
    const Decimal step(*limits.multiple_of);
    const std::string digits = step.whole + step.fraction;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), divisor_).ec != std::errc()) {
      throw bad_value("", "has a multipleOf with too many digits to enforce; leave it out");
    }
    scale_ = step.fraction.size();
  }

  std::optional<Reading> after(Reading reading, char c) const {
    const bool opens = reading.part == Part::kStart || reading.part == Part::kSign;
    const bool in_whole = reading.part == Part::kZero || reading.part == Part::kWhole;
    if (c == '-') {
      if (reading.part != Part::kStart) return std::nullopt;
      return Reading{.part = Part::kSign, .negative = true};
    }
    if (c == '.') {
      if (!in_whole || limits_.integer) return std::nullopt;
      end_whole(reading);
      return reading;
    }
    if (reading.part == Part::kZero) return std::nullopt;
    if (opens && c == '0') return Reading{.part = Part::kZero, .negative = reading.negative};
    const bool whole = opens || in_whole;
    // Past the digits of multipleOf only the zero of `1.0` is left to write.
    const bool past_scale = limits_.multiple_of && !whole && reading.digits >= scale_;
    if (past_scale && (c != '0' || reading.digits > 0)) return std::nullopt;
    if (!past_scale) reading.remainder = (reading.remainder * 10 + (c - '0')) % divisor_;
    size_t longest = whole ? 0 : scale_;
    for (size_t i = 0; i < bounds_.size(); ++i) {
      const std::string& digits = whole ? bounds_[i].whole : bounds_[i].fraction;
      const char own = reading.digits < digits.size() ? digits[reading.digits] : '0';
      if (reading.orders[i] == 0) reading.orders[i] = (c > own) - (c < own);
      longest = std::max(longest, digits.size());
    }
    reading.digits = std::min(reading.digits, longest) + 1;
    reading.nonzero |= c != '0';
    reading.part = whole ? Part::kWhole : Part::kFraction;
    return reading;
  }

  bool accepts(Reading reading) const {
    if (reading.part == Part::kZero || reading.part == Part::kWhole) {
      end_whole(reading);
    } else if (reading.part != Part::kFraction) {
      return false;
    }
    for (size_t i = reading.digits; i < scale_; ++i) {
      reading.remainder = reading.remainder * 10 % divisor_;
    }
    if (reading.remainder != 0 || (reading.negative && !reading.nonzero)) return false;
    return (!limits_.lower || order(reading, 0) >= int{limits_.lower->exclusive}) &&
           (!limits_.upper || -order(reading, 1) >= int{limits_.upper->exclusive});
  }

 private:
  void end_whole(Reading& reading) const {
    for (size_t i = 0; i < bounds_.size(); ++i) {
      const size_t digits = bounds_[i].whole.size();
      if (reading.digits != digits) reading.orders[i] = reading.digits < digits ? -1 : 1;
    }
    reading.part = Part::kPoint;
    reading.digits = 0;
  }

  /// Of a finished number against a bound.
  int order(const Reading& reading, size_t bound) const {
    const int sign = reading.negative ? -1 : 1;
    if (reading.negative != bounds_[bound].negative) return sign;
    if (reading.orders[bound] != 0) return sign * reading.orders[bound];
    return reading.digits < bounds_[bound].fraction.size() ? -sign : 0;
  }

  const NumberLimits& limits_;
  std::array<Decimal, 2> bounds_;
  int32_t divisor_ = 1;
  size_t scale_ = 0;
};

}  // namespace

Dfa number_automaton(const NumberLimits& limits) {
  const NumberReader reader(limits);
  Dfa dfa;
  std::vector<NumberReader::Reading> found(1);
  std::map<NumberReader::Reading, int32_t> numbers = {{found[0], 0}};
  for (size_t i = 0; i < found.size(); ++i) {
    Dfa::State state{.accepts = reader.accepts(found[i])};
    for (const char c : std::string_view("-.0123456789")) {
      const auto next = reader.after(found[i], c);
      if (!next) continue;
      const auto [target, is_new] = numbers.try_emplace(*next, static_cast<int32_t>(found.size()));
      if (is_new) found.push_back(*next);
      state.add_edge(c, c, target->second);
    }
    dfa.add_state(std::move(state));
  }
  dfa.trim();
  return dfa;
}

}  // namespace foveal
