#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "chat/output/parsers/code_tracker.h"
#include "chat/output/parsers/marker_scanner.h"
#include "chat/output/reply.h"

namespace foveal {

/// Collects one answer's text and tool calls. White space that only separates calls is dropped.
class AnswerWriter {
 public:
  /// The answer is over after `max_calls` calls. With 0, none will come.
  explicit AnswerWriter(int max_calls) : max_calls_(max_calls) {}

  /// Drops `tag`, such as `</answer>`, if the text ends with it. `tag` must outlive the writer.
  void set_closing_tag(std::string_view tag) { closing_tag_ = tag; }

  void add_text(std::string_view text);
  void begin_call(std::string name);
  /// `piece` need not end with a whole character, if the rest comes before `take`.
  void add_arguments(std::string_view piece);
  /// Marks the call's arguments as complete.
  void end_call();
  /// Marks the end of the tags around a call. After `max_calls` calls, that ends the answer.
  void close_markup();
  void finish();

  /// Moves to `delta` what was gathered since the last time.
  void take(ChoiceDelta& delta);

  int calls() const { return calls_; }
  bool is_in_call() const { return in_call_; }
  /// Whether there is at least one call, and every call is complete.
  bool has_whole_calls() const { return calls_ > 0 && whole_calls_ == calls_; }
  /// Whether `max_calls` calls have been written. Any further text or call is ignored.
  bool is_over() const { return over_; }

  /// Whether the text ends inside Markdown code, where a tag is only quoted.
  bool is_in_code() const { return code_.is_in_code(); }

 private:
  void add_plain(std::string_view text);
  void end_text();

  int max_calls_;
  int calls_ = 0;
  int whole_calls_ = 0;
  bool in_call_ = false;
  bool after_call_ = false;  // Only white space has followed the last call.
  bool over_ = false;
  bool has_text_ = false;

  std::string_view closing_tag_;
  MarkerScanner scanner_;
  std::string ending_;  // The closing tag and white space, withheld since more text may follow.
  std::string space_;   // Withheld, since a call may follow.
  std::string text_;
  std::vector<ToolCall> pieces_;

  CodeTracker code_;
};

}  // namespace foveal
