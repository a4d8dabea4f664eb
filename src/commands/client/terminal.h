#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace foveal::cli {

/// `text` as valid UTF-8 that cannot drive a terminal. Newlines and tabs stay, carriage returns
/// go, and other control characters are spelled out.
std::string harmless(std::string_view text);

/// Throws Error, naming `what`, unless `text` is UTF-8. JSON could not carry it unchanged.
void require_utf8(std::string_view text, std::string_view what);

/// Whether a person is typing the input.
bool is_interactive();

/// The next line of standard input that is not blank, without its ending; nothing at the end. A
/// person is shown a prompt.
std::optional<std::string> read_input_line();

/// Prints a reply on standard output as it comes, with its reasoning between `<think>` tags.
class ReplyPrinter {
 public:
  ReplyPrinter() = default;
  ReplyPrinter(const ReplyPrinter&) = delete;
  ReplyPrinter& operator=(const ReplyPrinter&) = delete;
  /// Ends the line, however the reply ended.
  ~ReplyPrinter();

  /// Throws Error if the output cannot be written.
  void print(std::string_view reasoning, std::string_view text);

 private:
  bool in_reasoning_ = false;
  bool has_printed_ = false;
};

}  // namespace foveal::cli
