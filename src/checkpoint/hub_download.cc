#include "checkpoint/hub_download.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <exception>
#include <mutex>
#include <system_error>
#include <utility>

#include "base/file.h"
#include "base/log.h"
#include "base/sha256.h"
#include "base/system.h"
#include "base/unique_fd.h"
#include "base/worker_pool.h"

namespace foveal::hub {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using net::Failure;

constexpr size_t kConnections = 8;

/// A bar on a terminal, and otherwise a log line every few seconds.
class Progress {
 public:
  Progress(uint64_t held_bytes, uint64_t total_bytes)
      : held_bytes_(held_bytes), total_bytes_(total_bytes), bytes_at_start_(held_bytes) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() {
    if (bar_is_drawn_) std::fputs("\r\x1b[K", stderr);
  }

  /// Any thread may call this. The change is negative when a file starts over.
  void add(int64_t bytes) { held_bytes_ += bytes; }

  void show() {
    const auto now = Clock::now();
    if (!log::enabled(log::Level::kInfo) || (!on_terminal_ && now - last_shown_ < 5s)) return;
    last_shown_ = now;
    const uint64_t held = held_bytes_;
    const uint64_t total = std::max({total_bytes_, held, uint64_t{1}});
    const double seconds = std::chrono::duration<double>(now - start_).count();
    const auto rate = static_cast<uint64_t>((held - std::min(held, bytes_at_start_)) / seconds);
    const std::string state =
        fmt::format("{}%, {} of {}, {}/s", 100 * held / total, format_bytes(held),
                    format_bytes(total), format_bytes(rate));
    if (on_terminal_) {
      constexpr size_t kWidth = 24;
      fmt::print(stderr, "\r[{:{}}] {}\x1b[K", std::string(kWidth * held / total, '#'), kWidth,
                 state);
      bar_is_drawn_ = true;
    } else {
      log::info("downloaded {}", state);
    }
  }

 private:
  std::atomic<uint64_t> held_bytes_;
  uint64_t total_bytes_;
  uint64_t bytes_at_start_;
  bool on_terminal_ = ::isatty(STDERR_FILENO) == 1;
  bool bar_is_drawn_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_shown_ = start_;
};

/// Runs a task for each index on a few threads. The first error cancels the rest and is rethrown.
class Batch {
 public:
  /// `tick` runs on the calling thread a few times a second.
  void run(size_t count, const std::function<void(size_t)>& task,
           const std::function<void()>& tick) {
    size_t finished = 0;
    WorkerPool pool("download", static_cast<int>(std::min(count, kConnections)));
    for (size_t i = 0; i < count; ++i) {
      pool.post([&, i] {
        attempt(task, i);
        const std::lock_guard lock(mutex_);
        ++finished;
        wake_.notify_one();
      });
    }
    std::unique_lock lock(mutex_);
    while (!wake_.wait_for(lock, 200ms, [&] { return finished == count; })) tick();
    if (error_) std::rethrow_exception(error_);
  }

  std::function<bool()> cancelled() const {
    return [this] { return failed_.load(); };
  }

 private:
  void attempt(const std::function<void(size_t)>& task, size_t index) {
    try {
      if (!failed_) task(index);
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  std::mutex mutex_;
  std::condition_variable wake_;
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_;
};

/// A file open for writing, created with its folder if need be.
class OutputFile {
 public:
  explicit OutputFile(fs::path path) : path_(std::move(path)) {
    fs::create_directories(path_.parent_path());
    fd_ = UniqueFd(::open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
    check(fd_.get() >= 0);
  }
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  /// Closing would not release the lock if the process has forked meanwhile.
  ~OutputFile() { ::flock(fd_.get(), LOCK_UN); }

  const fs::path& path() const { return path_; }

  /// Holds the lock until this object ends. A file system without locks counts as granting it.
  bool try_lock() const {
    return ::flock(fd_.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
  }

  void write_at(uint64_t offset, std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t written = ::pwrite(fd_.get(), bytes.data(), bytes.size(), off_t(offset));
      if (written < 0 && errno == EINTR) continue;
      check(written >= 0);
      bytes.remove_prefix(written);
      offset += written;
    }
  }

  void clear() const { check(::ftruncate(fd_.get(), 0) == 0); }
  void sync() const { check(::fdatasync(fd_.get()) == 0); }

 private:
  void check(bool succeeded) const {
    const std::error_code error(errno, std::generic_category());
    if (!succeeded) throw fs::filesystem_error("cannot write", path_, error);
  }

  fs::path path_;
  UniqueFd fd_;
};

fs::path partial_path(const fs::path& blob) { return fs::path(blob).concat(".incomplete"); }

/// The part of a blob that has arrived so far, with its running hash.
class PartialBlob {
 public:
  PartialBlob(const fs::path& blob, Progress& progress)
      : file_(partial_path(blob)), progress_(&progress) {
    const File earlier(file_.path());
    std::string chunk;
    for (; size_ < earlier.size(); size_ += chunk.size()) {
      chunk.resize(std::min<uint64_t>(earlier.size() - size_, 1 << 20));
      earlier.read_at(size_, chunk.data(), chunk.size());
      hash_.add_bytes(chunk);
    }
  }

  uint64_t size() const { return size_; }

  void append(std::string_view bytes) {
    file_.write_at(size_, bytes);
    hash_.add_bytes(bytes);
    size_ += bytes.size();
    progress_->add(std::ssize(bytes));
  }

  void start_over() {
    file_.clear();
    hash_ = Sha256();
    progress_->add(-static_cast<int64_t>(std::exchange(size_, 0)));
  }

  /// Becomes `blob` if it is what `remote` describes, and starts over otherwise.
  bool finish(const RemoteFile& remote, const fs::path& blob) {
    const bool has_digest = is_hex(remote.etag, 64);
    if (size_ != remote.size.value_or(size_) ||
        (has_digest && to_hex(hash_.finish()) != remote.etag)) {
      start_over();
      return false;
    }
    file_.sync();
    fs::rename(file_.path(), blob);
    return true;
  }

 private:
  OutputFile file_;
  Progress* progress_;
  Sha256 hash_;
  uint64_t size_ = 0;
};

/// The bytes of a blob that are on disk.
uint64_t held_bytes(const fs::path& blob) {
  for (const fs::path& path : {blob, partial_path(blob)}) {
    std::error_code absent;
    if (const uint64_t size = fs::file_size(path, absent); !absent) return size;
  }
  return 0;
}

class Downloader {
 public:
  Downloader(const Client& client, const Cache& cache, const std::string& commit)
      : client_(client), cache_(cache), commit_(commit) {}

  std::vector<RemoteFile> describe(const std::vector<std::string>& names) {
    std::vector<RemoteFile> files(names.size());
    const auto describe_one = [&](size_t i) {
      files[i] = net::with_tries(kTries, batch_.cancelled(),
                                 [&] { return client_.describe(commit_, names[i]); });
    };
    batch_.run(names.size(), describe_one, [] {});
    return files;
  }

  void fetch(const std::vector<RemoteFile>& files) {
    uint64_t held = 0;
    uint64_t total = 0;
    for (const RemoteFile& file : files) {
      held += held_bytes(cache_.blob(file.etag));
      total += file.size.value_or(0);
    }
    if (total > held) announce(files, total - held);
    Progress progress(held, total);
    batch_.run(
        files.size(), [&](size_t i) { fetch_blob(files[i], progress); }, [&] { progress.show(); });
  }

 private:
  void announce(const std::vector<RemoteFile>& files, uint64_t bytes) const {
    fs::create_directories(cache_.folder());
    // Some network file systems report no size at all.
    const fs::space_info disk = fs::space(cache_.folder());
    if (disk.capacity > 0 && disk.available < bytes) {
      throw LoadError(
          "{} needs {} more, but its disk has {} free; make room, or choose another place with "
          "--download-dir or HF_HOME",
          cache_.folder().string(), format_bytes(bytes), format_bytes(disk.available));
    }
    log::info("downloading {} ({}) into {}",
              files.size() == 1 ? files[0].name : fmt::format("{} files", files.size()),
              format_bytes(bytes), cache_.folder().string());
  }

  void fetch_blob(const RemoteFile& file, Progress& progress) const {
    const fs::path blob = cache_.blob(file.etag);
    const OutputFile lock(cache_.lock(file.etag));
    wait_for(lock, file, progress);
    if (fs::exists(blob)) return;

    PartialBlob partial(blob, progress);
    // A partial file from an earlier run is resumed only if a SHA-256 can verify the result.
    if (!is_hex(file.etag, 64)) partial.start_over();
    // A file that fails its check is fetched once more: the resumed part may have been damaged.
    for (int round = 0; round < 2; ++round) {
      receive(file, partial);
      if (partial.finish(file, blob)) return;
    }
    fs::remove(partial_path(blob));
    throw Failure(Failure::Kind::kLasting,
                  fmt::format("{} arrived twice with the wrong size or SHA-256; check HF_ENDPOINT "
                              "and any proxy",
                              file.name));
  }

  /// Waits for another process that is downloading the same blob, and shows its progress as ours.
  void wait_for(const OutputFile& lock, const RemoteFile& file, Progress& progress) const {
    const fs::path blob = cache_.blob(file.etag);
    uint64_t counted = held_bytes(blob);
    for (bool first = true; !lock.try_lock(); first = false) {
      if (first) log::info("waiting for another download of {}", file.name);
      net::back_off(1, batch_.cancelled());
      const uint64_t held = held_bytes(blob);
      progress.add(static_cast<int64_t>(held - std::exchange(counted, held)));
    }
  }

  void receive(const RemoteFile& file, PartialBlob& partial) const {
    const uint64_t size = file.size.value_or(UINT64_MAX);
    const auto write = [&](uint64_t offset, std::string_view bytes) {
      if (offset < partial.size()) partial.start_over();
      if (offset + bytes.size() > size) {
        throw Failure(Failure::Kind::kLasting, "the file is longer than the hub said");
      }
      partial.append(bytes);
    };
    uint64_t furthest = partial.size();
    for (int failures = 0; partial.size() < size;) {
      try {
        if (!file.size) partial.start_over();  // No telling whether a range would be past its end.
        client_.read(commit_, file, partial.size(), write, batch_.cancelled());
        return;
      } catch (const Failure& failure) {
        failures = partial.size() > furthest ? 1 : failures + 1;
        furthest = std::max(furthest, partial.size());
        if (failure.kind() != Failure::Kind::kTransient || failures == kTries) throw;
        net::back_off(failure, failures, batch_.cancelled());
      }
    }
  }

  const Client& client_;
  const Cache& cache_;
  const std::string& commit_;
  Batch batch_;
};

}  // namespace

void download(const Client& client, const Cache& cache, const std::string& commit,
              std::vector<std::string> names) {
  std::erase_if(names,
                [&](const std::string& name) { return fs::exists(cache.snapshot(commit) / name); });
  if (names.empty()) return;
  Downloader downloader(client, cache, commit);
  const std::vector<RemoteFile> files = downloader.describe(names);
  downloader.fetch(files);
  for (const RemoteFile& file : files) cache.link(commit, file.name, file.etag);
}

}  // namespace foveal::hub
