#include "commands/batch/line_reader.h"

#include "base/error.h"
#include "base/system.h"
#include "base/utf8.h"
#include "net/url.h"

namespace foveal::cli {

bool LineReader::next(std::string& line) {
  for (bool at_end = false; !at_end;) {
    line.clear();
    ++number_;
    for (size_t newline = std::string_view::npos; newline == std::string_view::npos && !at_end;) {
      if (unread_.empty()) unread_ = file_->read(buffer_);
      at_end = unread_.empty();
      newline = unread_.find('\n');
      line += unread_.substr(0, newline);
      unread_.remove_prefix(newline == std::string_view::npos ? unread_.size() : newline + 1);
      if (max_line_bytes_ > 0 && line.size() > max_line_bytes_) {
        throw Error(
            "line {} of the input is longer than {}; send its media by URL, or raise "
            "VLLM_HTTP_MAX_REQUEST_BODY_SIZE",
            number_, format_bytes(max_line_bytes_));
      }
    }
    next_offset_ += std::ssize(line) + 1;
    // Files that were joined have a mark wherever one of them began.
    size_t marks = 0;
    while (std::string_view(line).substr(marks).starts_with(utf8::kByteOrderMark))
      marks += utf8::kByteOrderMark.size();
    line.erase(0, marks);
    offset_ = next_offset_ - std::ssize(line) - 1;
    if (!trimmed(line).empty()) return true;
  }
  return false;
}

}  // namespace foveal::cli
