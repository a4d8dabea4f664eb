#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <string_view>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"

namespace foveal {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

}  // namespace

File::File(std::filesystem::path path)
    : path_(std::move(path)), fd_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (fd_.get() < 0) throw LoadError("cannot open {}: {}", path_.string(), last_error());
  struct stat status{};
  if (::fstat(fd_.get(), &status) != 0 || !S_ISREG(status.st_mode)) {
    throw LoadError("{} is not a regular file", path_.string());
  }
  size_ = status.st_size;
}

void File::read_at(uint64_t offset, void* to, size_t bytes) const {
  auto* next = static_cast<char*>(to);
  while (bytes > 0) {
    const ssize_t got = ::pread(fd_.get(), next, bytes, static_cast<off_t>(offset));
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) throw LoadError("cannot read {}: {}", path_.string(), last_error());
    if (got == 0) {
      throw LoadError("{} is cut off before byte {}; download it again", path_.string(), offset);
    }
    next += got;
    offset += got;
    bytes -= got;
  }
}

std::string read_text(const std::filesystem::path& path) {
  const File file(path);
  refuse_lfs_pointer(file);
  std::string text(file.size(), '\0');
  file.read_at(0, text.data(), text.size());
  if (text.starts_with(utf8::kByteOrderMark)) text.erase(0, utf8::kByteOrderMark.size());
  return text;
}

void refuse_lfs_pointer(const File& file) {
  constexpr std::string_view kPointer = "version https://git-lfs";
  if (file.size() < kPointer.size()) return;
  std::string head(kPointer.size(), '\0');
  file.read_at(0, head.data(), head.size());
  if (head == kPointer) {
    throw LoadError(
        "{} is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder",
        file.path().string());
  }
}

}  // namespace foveal
