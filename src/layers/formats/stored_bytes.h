#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>

#include "base/file.h"
#include "ops/weight.h"

namespace foveal {

/// A row-major matrix of bytes in a file.
struct StoredBytes {
  std::shared_ptr<const File> file;
  uint64_t offset = 0;
  int64_t rows = 0;
  int64_t cols = 0;

  /// Writes a region, contiguous and row-major.
  void read(const WeightRegion& region, uint8_t* to) const;
};

/// Stored bytes that threads read in narrow columns, which would take a system call for each row.
/// The threads fetch them into memory together, and it is freed once all of it has been used.
class BufferedBytes {
 public:
  explicit BufferedBytes(StoredBytes stored) : stored_(std::move(stored)) {}

  int64_t stride() const { return stored_.cols; }

  /// The address of the first byte of `region`, whose rows lie `stride` apart. It is 4-byte aligned
  /// if the region is.
  std::shared_ptr<const uint8_t> fetch(const WeightRegion& region);

 private:
  struct Copy;

  StoredBytes stored_;
  std::mutex mutex_;
  std::shared_ptr<Copy> copy_;
  int64_t used_bytes_ = 0;
};

}  // namespace foveal
