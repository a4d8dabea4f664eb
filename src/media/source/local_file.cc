#include "media/source/local_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <optional>
#include <system_error>

#include "base/error.h"
#include "net/url.h"

namespace foveal {
namespace {

namespace fs = std::filesystem;

RequestError unreadable(const std::string& shown, std::string_view reason) {
  return {RequestError::Kind::kUnusableUrl, "", "cannot read {}: {}", shown, reason};
}

std::string last_file_error() { return std::generic_category().message(errno); }

/// Where `path` really leads, seen from `root`, if that is inside it. A missing file is judged by
/// the part of its path that exists, so the answer says nothing about which files exist outside.
std::optional<fs::path> resolve_inside(const fs::path& path, const fs::path& root) {
  std::error_code error;
  fs::path present = path;
  while (present.has_relative_path() && !fs::exists(fs::symlink_status(present, error))) {
    present = present.parent_path();
  }
  fs::path real = fs::canonical(present, error);
  if (error || std::ranges::mismatch(root, real).in1 != root.end()) return std::nullopt;
  if (present != path) real /= path.lexically_relative(present);
  return real.lexically_relative(root);
}

UniqueFd open_in(int folder, const fs::path& name, int flags, const std::string& shown) {
  UniqueFd file(::openat(folder, name.c_str(), flags | O_NOFOLLOW | O_CLOEXEC));
  if (file.get() < 0) throw unreadable(shown, last_file_error());
  return file;
}

}  // namespace

fs::path path_of_file_url(std::string_view url) {
  std::string_view rest = url.substr(url.find(':') + 1);
  rest = rest.substr(0, rest.find_first_of("?#"));
  if (ascii_lowercase(rest.substr(0, 12)) == "//localhost/") rest.remove_prefix(11);
  if (rest.starts_with("//") && !rest.starts_with("///")) {  // Not quoted: it may hold a password.
    throw bad_value("", "the file URL names a host; write it as file:///folder/name.png");
  }
  const std::string path = rest.size() / 3 < PATH_MAX ? percent_decode(rest) : "";
  if (!path.starts_with('/') || path.size() >= PATH_MAX || path.find('\0') != path.npos) {
    throw bad_value("", "{} is not a local absolute path; write it as file:///folder/name.png",
                    quote(rest));
  }
  return fs::path(path).lexically_normal();
}

LocalFile::LocalFile(std::string_view url, const MediaAccess& access) {
  if (!access.local_folder) {
    throw bad_value("", "file URLs are off; name their folder with --allowed-local-media-path");
  }
  const fs::path path = path_of_file_url(trimmed(url));
  shown_ = quote(path.string());
  std::error_code error;
  folder_ = fs::canonical(*access.local_folder, error);
  const std::optional<fs::path> inside = error ? std::nullopt : resolve_inside(path, folder_);
  if (!inside) throw bad_value("", "{} is not inside --allowed-local-media-path", shown_);
  inside_ = *inside;
  open(size_);
  if (size_ == 0) throw unreadable(shown_, "it is empty");
  check_media_size(size_, access);
}

// The path was resolved earlier, and whoever may write in the folder may have changed it since. So
// it is walked a name at a time, following no link.
UniqueFd LocalFile::open(uint64_t& size) const {
  UniqueFd folder = open_in(AT_FDCWD, folder_, O_PATH | O_DIRECTORY, shown_);
  for (const fs::path& name : inside_.parent_path()) {
    folder = open_in(folder.get(), name, O_PATH | O_DIRECTORY, shown_);
  }
  struct stat status{};
  const auto require_regular = [&](int result) {
    if (result != 0) throw unreadable(shown_, last_file_error());
    if (!S_ISREG(status.st_mode)) throw unreadable(shown_, "it is not a regular file");
  };
  // Opening a device can act on it, and opening a pipe can block.
  const fs::path name = inside_.filename();
  require_regular(::fstatat(folder.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW));
  UniqueFd file = open_in(folder.get(), name, O_RDONLY | O_NONBLOCK | O_NOCTTY, shown_);
  require_regular(::fstat(file.get(), &status));
  size = status.st_size;
  return file;
}

std::string LocalFile::read() const {
  constexpr std::string_view kChanged = "it changed while it was being read";
  uint64_t size = 0;
  const UniqueFd file = open(size);
  if (size != size_) throw unreadable(shown_, kChanged);
  std::string bytes(size, '\0');
  for (size_t done = 0; done < size;) {
    const ssize_t got = ::read(file.get(), &bytes[done], size - done);
    if (got == 0) throw unreadable(shown_, kChanged);
    if (got < 0 && errno != EINTR) throw unreadable(shown_, last_file_error());
    if (got > 0) done += got;
  }
  return bytes;
}

}  // namespace foveal
