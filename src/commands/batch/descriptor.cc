#include "commands/batch/descriptor.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdlib>
#include <system_error>

#include "base/error.h"

namespace foveal::cli {

Descriptor::Descriptor(int number, std::string name) : fd_(number), name_(std::move(name)) {
  if (number < 0) fail("open");
}

std::pair<Descriptor, std::filesystem::path> Descriptor::create_in(
    const std::filesystem::path& folder) {
  constexpr std::string_view kSuffix = ".jsonl";
  std::string path = (folder / "foveal-batch-XXXXXX").string().append(kSuffix);
  const int number = mkostemps(path.data(), kSuffix.size(), O_CLOEXEC);
  if (number < 0) {
    const std::string reason = std::generic_category().message(errno);
    throw Error("cannot make a file in {}: {}; name another folder with --output-tmp-dir",
                shown_path(folder), reason);
  }
  return {Descriptor(number, shown_path(path)), path};
}

bool Descriptor::is_regular_file() const {
  struct stat status{};
  return fstat(number(), &status) == 0 && S_ISREG(status.st_mode);
}

std::string_view Descriptor::read(std::string& buffer) const {
  constexpr size_t kPieceBytes = size_t{1} << 20;
  buffer.resize(kPieceBytes);
  while (true) {
    const ssize_t size = ::read(number(), buffer.data(), buffer.size());
    if (size >= 0) return {buffer.data(), static_cast<size_t>(size)};
    if (errno != EINTR) fail("read");
  }
}

void Descriptor::read_at(int64_t offset, std::span<char> bytes) const {
  while (!bytes.empty()) {
    const ssize_t size = pread(number(), bytes.data(), bytes.size(), offset);
    if (size == 0) throw Error("{} was cut short by another program", name_);
    if (size < 0 && errno == EINTR) continue;
    if (size < 0) fail("read");
    bytes = bytes.subspan(size);
    offset += size;
  }
}

void Descriptor::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t size = ::write(number(), bytes.data(), bytes.size());
    if (size < 0 && errno != EINTR) fail("write");
    if (size > 0) bytes.remove_prefix(size);
  }
}

void Descriptor::sync() const {
  // Network file systems may report a full disk only here.
  if (is_regular_file() && fdatasync(number()) != 0 && errno != EINVAL) fail("write");
}

void Descriptor::fail(std::string_view action) const {
  throw Error("cannot {} {}: {}", action, name_, std::generic_category().message(errno));
}

std::string shown_path(const std::filesystem::path& path) { return quote(path.string(), PATH_MAX); }

}  // namespace foveal::cli
