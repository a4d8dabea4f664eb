#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace foveal::cli {

/// JSON in a setting may nest this deep.
inline constexpr int kMaxJsonDepth = 32;

/// A whole number, perhaps with a suffix: k, m, g, t are powers of 1000 and take fractions; K, M,
/// G, T are powers of 1024.
std::optional<int64_t> parse_size(std::string_view text);

/// true, false, 1, 0, yes, no, on or off, in any case.
std::optional<bool> parse_switch(std::string_view text);

/// A discarded value if `text` is not JSON or nests too deep.
Json parse_json(std::string_view text);

/// The words given to one flag or variable. Each reader throws UsageError with the flag, the value
/// and what is allowed.
class FlagValue {
 public:
  static constexpr int64_t kMaxInt = std::numeric_limits<int>::max();
  static constexpr int64_t kMaxInt64 = std::numeric_limits<int64_t>::max();

  FlagValue(std::string label, std::vector<std::string> words)
      : label_(std::move(label)), words_(std::move(words)) {}

  /// How messages name the flag.
  const std::string& label() const { return label_; }
  const std::vector<std::string>& words() const { return words_; }

  /// These two refuse empty text.
  const std::string& text() const;
  const std::vector<std::string>& texts() const;
  /// Empty for no word, an empty one, or `None`, as in vLLM.
  std::optional<std::string> optional_text() const;

  bool is_on() const;
  int64_t integer(int64_t least, int64_t most = kMaxInt) const;
  /// An integer that may have a suffix.
  int64_t size(int64_t least, int64_t most = kMaxInt) const;
  double number(double least, double most) const;
  /// The index of the value among `choices`, in any case.
  size_t choice(std::initializer_list<std::string_view> choices) const;
  Json json_object() const;

  [[noreturn]] void reject(std::string_view allowed) const;

 private:
  std::string_view first() const;
  int64_t within(std::optional<int64_t> value, int64_t least, int64_t most,
                 std::string_view remark) const;

  std::string label_;
  std::vector<std::string> words_;
};

}  // namespace foveal::cli
