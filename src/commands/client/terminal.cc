#include "commands/client/terminal.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <iostream>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"
#include "net/url.h"
#include "text/tokenizer/text_stream.h"

namespace foveal::cli {

std::string harmless(std::string_view text) {
  const std::string valid = to_valid_utf8(text);
  std::string out;
  for (size_t i = 0; i < valid.size(); ++i) {
    const auto byte = static_cast<uint8_t>(valid[i]);
    if (byte == 0xC2 && static_cast<uint8_t>(valid[i + 1]) < 0xA0) {  // U+0080 to U+009F.
      out += fmt::format("\\x{:02x}", static_cast<uint8_t>(valid[++i]));
    } else if (byte == '\n' || byte == '\t' || (byte >= 0x20 && byte != 0x7F)) {
      out += valid[i];
    } else if (byte != '\r') {
      out += fmt::format("\\x{:02x}", byte);
    }
  }
  return out;
}

void require_utf8(std::string_view text, std::string_view what) {
  if (!utf8::is_valid(text)) {
    throw Error("{} is not UTF-8: {}; save it in that encoding, or convert it with iconv", what,
                quote(text));
  }
}

bool is_interactive() { return isatty(STDIN_FILENO) != 0; }

std::optional<std::string> read_input_line() {
  for (std::string line;;) {
    if (is_interactive()) std::fputs("> ", stderr);
    if (!std::getline(std::cin, line)) {
      if (is_interactive()) std::fputs("\n", stderr);
      return std::nullopt;
    }
    if (line.starts_with(utf8::kByteOrderMark)) line.erase(0, utf8::kByteOrderMark.size());
    if (line.ends_with('\r')) line.pop_back();
    if (!trimmed(line).empty()) return line;
  }
}

ReplyPrinter::~ReplyPrinter() {
  if (in_reasoning_) std::fputs("\n</think>", stdout);
  if (has_printed_) std::fputs("\n", stdout);
  std::fflush(stdout);
}

void ReplyPrinter::print(std::string_view reasoning, std::string_view text) {
  std::string out;
  if (!reasoning.empty() && !std::exchange(in_reasoning_, true)) out += "<think>\n";
  out += harmless(reasoning);
  if (!text.empty() && std::exchange(in_reasoning_, false)) out += "\n</think>\n";
  out += harmless(text);
  has_printed_ = true;
  if (std::fputs(out.c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
    throw Error("cannot write the reply: {}", std::generic_category().message(errno));
  }
}

}  // namespace foveal::cli
