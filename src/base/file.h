#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>

#include "base/unique_fd.h"

namespace foveal {

/// A file open for reading, from any number of threads. Failures are LoadErrors that name it.
/// It is read and not mapped, so a file that shrinks gives an error instead of a signal.
class File {
 public:
  explicit File(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  uint64_t size() const { return size_; }

  /// Reads exactly `bytes` bytes.
  void read_at(uint64_t offset, void* to, size_t bytes) const;

 private:
  std::filesystem::path path_;
  UniqueFd fd_;
  uint64_t size_ = 0;
};

/// A whole text file, without its byte order mark. A Git LFS pointer in its place is a LoadError.
std::string read_text(const std::filesystem::path& path);

/// Throws LoadError if `file` is the stub that `git clone` leaves when Git LFS is not installed.
void refuse_lfs_pointer(const File& file);

}  // namespace foveal
