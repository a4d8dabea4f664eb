#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "commands/batch/descriptor.h"
#include "commands/batch/place.h"

namespace foveal::cli {

/// One line of an OpenAI batch file.
struct BatchRequest {
  int64_t line = 0;
  std::string custom_id;
  std::string url;
  std::string body;  // JSON text.
  bool asks_for_stream = false;
};

/// A batch file, held in memory one line at a time. A pipe or a URL is first copied to disk.
class BatchInput {
 public:
  /// Reads it through once. Throws Error if it cannot be read, or lists its malformed lines.
  /// A `max_line_bytes` of 0 is no limit.
  BatchInput(const BatchPlace& place, uint64_t max_line_bytes);

  int64_t size() const { return size_; }

  /// Nothing after the last. Throws Error if the file has changed since it was checked.
  std::optional<BatchRequest> next();

 private:
  void check();
  void rewind();
  /// Skips blank lines, and returns false at the end.
  bool next_line(std::string& line);

  std::string name_;
  Descriptor file_;
  int64_t start_ = 0;
  uint64_t max_line_bytes_;
  std::string buffer_;
  std::string_view unread_;
  int64_t line_number_ = 0;
  int64_t size_ = 0;
  int64_t taken_ = 0;
};

}  // namespace foveal::cli
