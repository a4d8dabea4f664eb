#pragma once

#include <cstddef>

namespace foveal {

/// Tracks Markdown code spans and fences in a text, to tell a quoted tag from a real one.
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

  /// Returns the run that opened the code, as it stands once `last_` ends; empty outside code.
  Run opener_after_run() const;

  Run opener_;
  Run last_;  // The run that the text ends with, which may still grow.
  bool line_is_blank_ = true;
  bool text_is_blank_ = true;
};

}  // namespace foveal
