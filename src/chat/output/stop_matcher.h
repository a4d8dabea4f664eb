#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace foveal {

/// A request's stop strings, none of them empty, prepared for matching in linear time
/// (Knuth-Morris-Pratt). Its choices share it.
class StopStrings {
 public:
  explicit StopStrings(const std::vector<std::string>& texts);

  size_t size() const { return patterns_.size(); }
  const std::string& text(size_t index) const { return patterns_[index].text; }

  /// How many leading bytes of string `index` match after `byte`, if `matched` did before it.
  size_t advance(size_t index, size_t matched, char byte) const;

 private:
  struct Pattern {
    std::string text;
    std::vector<size_t> borders;  // [n]: the longest proper prefix that ends the first n bytes.
  };

  std::vector<Pattern> patterns_;
};

/// Finds the first stop string to be completed in text that comes in pieces, wherever the pieces
/// are cut. Of two that end together, the longer counts.
class StopMatcher {
 public:
  /// With `include_stop`, a match stays in the text, so nothing is ever withheld. `is_sought`, if
  /// given, chooses among the strings.
  StopMatcher(const StopStrings& stops, bool include_stop,
              bool (*is_sought)(std::string_view) = nullptr);

  /// Returns the stop string that `text` completes, after which nothing more may be pushed, or
  /// null. Appends to `out` the text that can no longer be part of a match. Unless `may_stop`,
  /// matches that end in this piece are ignored.
  const std::string* push(std::string_view text, bool may_stop, std::string& out);

  /// Appends what was withheld, once the text has ended without a match.
  void finish(std::string& out);

 private:
  const std::string* advance(char byte);

  const StopStrings* stops_;
  bool include_stop_;
  std::vector<size_t> sought_;   // Indices among `stops_`.
  std::vector<size_t> matched_;  // For each of those.
  std::string withheld_;
};

}  // namespace foveal
