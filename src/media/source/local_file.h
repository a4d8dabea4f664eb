#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "base/unique_fd.h"
#include "media/source/media_source.h"

namespace foveal {

/// The absolute path that a `file:` URL spells, with `..` taken out as in any URL. The disk is not
/// asked. Throws RequestError.
std::filesystem::path path_of_file_url(std::string_view url);

/// The regular file that a `file:` URL names inside the allowed folder. No descriptor stays open
/// between calls. Errors are as those of `read_data_url`.
class LocalFile {
 public:
  LocalFile(std::string_view url, const MediaAccess& access);

  uint64_t size() const { return size_; }

  /// Exactly `size` bytes. A link that has since been put on the way to the file is not followed.
  std::string read() const;

 private:
  /// Returns the file's present size too.
  UniqueFd open(uint64_t& size) const;

  std::string shown_;
  std::filesystem::path folder_;  // Neither holds a link.
  std::filesystem::path inside_;
  uint64_t size_ = 0;
};

}  // namespace foveal
