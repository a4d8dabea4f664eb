#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>

#include "commands/batch/descriptor.h"

namespace foveal::cli {

/// A regular file that takes each result as it finishes, and is put in order afterwards. It is
/// locked against other runs. Failures are Errors, and none of them loses a line.
class ResultFile {
 public:
  /// Where a line is.
  struct Extent {
    int64_t offset = 0;
    int64_t size = 0;  // With its line feed, which the file's last line may lack. 0: no line.
  };

  /// Opens `path`, or creates it, and changes nothing in it. `scratch` is the folder for a copy
  /// that cannot lie beside it.
  ResultFile(const std::filesystem::path& path, std::filesystem::path scratch);

  const Descriptor& descriptor() const { return file_; }
  const std::filesystem::path& path() const { return path_; }
  const std::string& name() const { return file_.name(); }
  int64_t size() const;

  /// `line` ends with a line feed. If the write fails, the file is left as it was.
  Extent append(std::string_view line);

  /// Writes one of its lines to `to`.
  void copy_line(Extent line, const Descriptor& to) const;

  /// Makes the file hold just these lines, in this order, and updates where they are.
  void keep_only(std::span<Extent* const> lines);

  /// Syncs new lines to the disk, at most every few seconds.
  void sync_if_due();

 private:
  using Clock = std::chrono::steady_clock;

  void lock();
  void truncate(int64_t size);
  void copy_lines(std::span<Extent* const> lines, const Descriptor& to) const;
  bool replace_by_rename(std::span<Extent* const> lines);
  void replace_in_place(std::span<Extent* const> lines);

  Descriptor file_;
  std::filesystem::path path_;  // With no symbolic link in it.
  std::filesystem::path scratch_;
  bool has_unsynced_lines_ = false;
  Clock::time_point synced_ = Clock::now();
};

}  // namespace foveal::cli
