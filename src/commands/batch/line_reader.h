#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "commands/batch/descriptor.h"

namespace foveal::cli {

/// Reads a JSON Lines file from where its descriptor stands. Blank lines and byte order marks are
/// skipped.
class LineReader {
 public:
  /// `file` must outlive it. A longer line than `max_line_bytes` is an Error; 0 is no limit.
  LineReader(const Descriptor& file, uint64_t max_line_bytes)
      : file_(&file), max_line_bytes_(max_line_bytes) {}

  /// Sets `line`, without its line feed. False at the end.
  bool next(std::string& line);

  /// Of the last line: its number from 1, and how many bytes came before it.
  int64_t number() const { return number_; }
  int64_t offset() const { return offset_; }

 private:
  const Descriptor* file_;
  uint64_t max_line_bytes_;
  std::string buffer_;
  std::string_view unread_;
  int64_t number_ = 0;
  int64_t offset_ = 0;
  int64_t next_offset_ = 0;
};

}  // namespace foveal::cli
