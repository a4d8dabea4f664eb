#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "commands/batch/descriptor.h"
#include "commands/batch/line_reader.h"
#include "commands/batch/place.h"
#include "commands/batch/request_key.h"

namespace foveal::cli {

/// One line of an OpenAI batch file.
struct BatchRequest {
  int64_t index = 0;  // Among the requests, from 0.
  uint64_t fingerprint = 0;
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
  BatchInput(const BatchInput&) = delete;
  BatchInput& operator=(const BatchInput&) = delete;

  int64_t size() const { return std::ssize(keys_); }
  std::span<const RequestKey> keys() const { return keys_; }

  /// The request at `index`, which must rise from call to call. Throws Error if the file has
  /// changed since it was checked.
  BatchRequest read(int64_t index);

 private:
  void check();

  std::string name_;
  Descriptor file_;
  LineReader reader_;
  std::vector<RequestKey> keys_;
  int64_t taken_ = 0;
};

}  // namespace foveal::cli
