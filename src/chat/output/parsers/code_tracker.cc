#include "chat/output/parsers/code_tracker.h"

#include "chat/output/parsers/marker_scanner.h"

namespace foveal {

void CodeTracker::push(char byte) {
  if (byte != '`') {
    opener_ = opener_after_run();
    last_ = {};
    if (byte == '\n' && !opener_.is_fence()) opener_ = {};
  } else if (last_.length++ == 0) {
    last_.starts_line = line_is_blank_;
    last_.starts_text = text_is_blank_;
  }
  line_is_blank_ = byte == '\n' || (line_is_blank_ && is_white_space(byte));
  text_is_blank_ &= is_white_space(byte);
}

bool CodeTracker::is_in_code() const {
  const Run opener = opener_after_run();
  return opener.length > 0 && !(opener.is_fence() && opener.starts_text);
}

CodeTracker::Run CodeTracker::opener_after_run() const {
  if (opener_.length == 0) return last_;
  // Models also close a block at the end of its last line.
  const bool closes =
      opener_.is_fence() ? last_.length >= opener_.length : last_.length == opener_.length;
  return closes ? Run{} : opener_;
}

}  // namespace foveal
