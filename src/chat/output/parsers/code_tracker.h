#pragma once

#include <cstddef>

namespace foveal {

/// Follows Markdown's backticks through a text, to tell a tag that is quoted from one that is
/// meant.
class CodeTracker {
 public:
  void push(char byte);

  /// Whether what comes next would be inside a code span or a fenced block. A block that starts
  /// the text does not count, since some models wrap their calls in one.
  bool is_in_code() const;

 private:
  /// A run of backticks.
  struct Run {
    size_t length = 0;
    bool starts_line = false;
    bool starts_text = false;

    bool is_fence() const { return length >= 3 && starts_line; }
  };

  /// The run that the code is open by once `last_` has ended; of length 0 if there is none.
  Run opener_after_run() const;

  Run opener_;
  Run last_;  // The one that the text ends with.
  bool line_is_blank_ = true;
  bool text_is_blank_ = true;
};

}  // namespace foveal
