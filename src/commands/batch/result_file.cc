#include "commands/batch/result_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <string>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace foveal::cli {
namespace {

constexpr mode_t kAnyoneMayUse = 0666;  // Less the umask.
constexpr std::chrono::seconds kResultSyncInterval{2};

Descriptor open_results(const std::filesystem::path& path) {
  std::string name = shown_path(path);
  return {open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, kAnyoneMayUse), std::move(name)};
}

struct stat status_of(const Descriptor& file) {
  struct stat status{};
  if (fstat(file.number(), &status) != 0) file.fail("read");
  return status;
}

}  // namespace

ResultFile::ResultFile(const std::filesystem::path& path, std::filesystem::path scratch)
    : file_(open_results(path)), scratch_(std::move(scratch)) {
  std::error_code unnamed;  // As is a deleted file that /dev/fd leads to.
  path_ = std::filesystem::canonical(path, unnamed);
  lock();
}

void ResultFile::lock() {
  // Other errors come from file systems that have no locks.
  const bool is_held = flock(file_.number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  struct stat named{};
  const bool was_replaced =
      stat(path_.c_str(), &named) == 0 && named.st_ino != status_of(file_).st_ino;
  if (is_held || was_replaced) {
    throw Error("another run is writing {}; wait for it, or give -o another name", name());
  }
}

int64_t ResultFile::size() const { return status_of(file_).st_size; }

ResultFile::Extent ResultFile::append(std::string_view line) {
  const off_t end = lseek(file_.number(), 0, SEEK_END);
  if (end < 0) file_.fail("write");
  try {
    file_.write(line);
  } catch (const Error&) {
    if (ftruncate(file_.number(), end) != 0) log::error("The last line of {} is cut short", name());
    throw;
  }
  has_unsynced_lines_ = true;
  return {end, std::ssize(line)};
}

void ResultFile::copy_line(Extent line, const Descriptor& to) const {
  constexpr int64_t kPieceBytes = 1 << 20;
  std::string piece;
  for (int64_t done = 0; done < line.size; done += std::ssize(piece)) {
    piece.assign(std::min(kPieceBytes, line.size - done), '\n');
    const bool is_last = done + std::ssize(piece) == line.size;
    file_.read_at(line.offset + done, {piece.data(), piece.size() - (is_last ? 1 : 0)});
    to.write(piece);
  }
}

void ResultFile::keep_only(std::span<Extent* const> lines) {
  int64_t end = 0;
  bool are_in_place = true;
  for (const Extent* line : lines) {
    are_in_place &= line->offset == end;
    end += line->size;
  }
  if (are_in_place) {
    if (size() == end - 1) append("\n");
    if (size() > end) truncate(end);
    return;
  }
  if (!replace_by_rename(lines)) replace_in_place(lines);
  end = 0;
  for (Extent* line : lines) line->offset = std::exchange(end, end + line->size);
}

void ResultFile::sync_if_due() {
  if (!has_unsynced_lines_ || Clock::now() - synced_ < kResultSyncInterval) return;
  file_.sync();
  has_unsynced_lines_ = false;
  synced_ = Clock::now();
}

void ResultFile::truncate(int64_t size) {
  if (ftruncate(file_.number(), size) != 0) file_.fail("write");
}

void ResultFile::copy_lines(std::span<Extent* const> lines, const Descriptor& to) const {
  for (const Extent* line : lines) copy_line(*line, to);
  to.sync();
}

/// False, with nothing changed, if no other file can take this one's place: its folder is full or
/// read-only, or it is mounted by itself, has other names or belongs to another user.
bool ResultFile::replace_by_rename(std::span<Extent* const> lines) {
  const struct stat status = status_of(file_);
  if (status.st_nlink != 1) return false;
  std::string draft_path = (path_.parent_path() / ".foveal-batch-XXXXXX").string();
  const int number = mkostemp(draft_path.data(), O_CLOEXEC);
  if (number < 0) return false;
  Descriptor draft(number, name());
  try {
    if (fchown(number, status.st_uid, status.st_gid) != 0 ||
        fchmod(number, status.st_mode & ACCESSPERMS) != 0) {
      draft.fail("replace");
    }
    flock(number, LOCK_EX | LOCK_NB);
    copy_lines(lines, draft);
    if (std::rename(draft_path.c_str(), path_.c_str()) != 0) draft.fail("replace");
  } catch (const Error&) {
    unlink(draft_path.c_str());
    return false;
  }
  file_ = std::move(draft);
  return true;
}

/// Rewrites the file from a synced copy, which is kept until the file is whole again.
void ResultFile::replace_in_place(std::span<Extent* const> lines) {
  const auto [copy, copy_path] = Descriptor::create_in(scratch_);
  try {
    copy_lines(lines, copy);
  } catch (const Error&) {
    unlink(copy_path.c_str());
    throw;
  }
  log::info("Rewriting {} from {}, which holds its lines until that is done", name(), copy.name());
  lseek(copy.number(), 0, SEEK_SET);
  lseek(file_.number(), 0, SEEK_SET);
  try {
    std::string buffer;
    for (std::string_view bytes; !(bytes = copy.read(buffer)).empty();) file_.write(bytes);
    truncate(status_of(copy).st_size);
    file_.sync();
  } catch (const Error& error) {
    throw Error("{}; first copy {} over it", error.what(), copy.name());
  }
  unlink(copy_path.c_str());
}

}  // namespace foveal::cli
