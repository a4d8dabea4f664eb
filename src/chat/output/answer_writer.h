#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "chat/output/marker_scanner.h"
#include "chat/reply.h"

namespace foveal {

/// Gathers the text and the calls of one answer. White space that only sets calls apart is dropped.
class AnswerWriter {
 public:
  /// Calls after the first `max_calls` are dropped.
  explicit AnswerWriter(int max_calls) : max_calls_(max_calls) {}

  /// From now on `marker`, which must outlive the writer, is left out of the text.
  void drop(std::string_view marker) { dropped_.push_back(marker); }

  void add_text(std::string_view text);
  void begin_call(std::string name);
  /// `piece` need not end with a whole character, if the rest comes before `take`.
  void add_arguments(std::string_view piece);
  void end_call();
  void finish();

  /// Moves to `delta` what was gathered since the last time.
  void take(ChoiceDelta& delta);

  int calls() const { return calls_; }
  /// Whether a call was written, and none of those written lacks its end.
  bool has_whole_calls() const { return calls_ > 0 && !in_call_; }

 private:
  void add_plain(std::string_view text);

  int max_calls_;
  int calls_ = 0;
  bool in_call_ = false;     // One that is not dropped.
  bool after_call_ = false;  // Only white space has followed it.
  bool has_text_ = false;
  std::vector<std::string_view> dropped_;
  MarkerScanner scanner_;
  std::string space_;  // Withheld, since a call may follow.
  std::string text_;
  std::vector<ToolCall> pieces_;
};

}  // namespace foveal
