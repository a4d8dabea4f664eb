#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "commands/batch/result_file.h"
#include "commands/read/page_reader.h"

namespace foveal::cli {

/// Where `foveal read` writes its lines. A regular file takes each as it finishes, so a kill loses
/// only pages in work, and is put in order at the end. A pipe gets them in order. Failures are
/// Errors.
class ReadOutput {
 public:
  /// Keeps the pages that an earlier run has read, but for those of a file that has changed since.
  /// It refuses a file with other lines, or with those of another model, prompt or sampling.
  ReadOutput(const ReadOptions& options, std::span<const InputFile> files);

  /// Whether an earlier run has read this page.
  bool has(size_t file_index, int page) const;

  /// Says that a line will follow. Call it in the order of the files and their pages.
  void expect(const PageTask& task);
  void save(const PageTask& task, const PageResult& result);

  /// Call it often, so that saved lines reach the disk.
  void flush();

  /// Puts a file's lines in order, after those of files that this run was not given.
  void sort();

  int64_t kept() const { return kept_; }
  int64_t succeeded() const { return succeeded_; }
  int64_t cut_short() const { return cut_short_; }  // Of those.
  int64_t failed() const { return failed_; }

 private:
  struct LineKey {
    int64_t file = 0;  // An index into the files; -1 for any other.
    int64_t page = 0;  // For such another: the line's number.

    auto operator<=>(const LineKey&) const = default;
  };

  void keep_earlier_lines(ResultFile& file, std::span<const InputFile> files);
  std::vector<ResultFile::Extent*> extents();  // Of the saved lines, in their final order.
  std::string line_for(const PageTask& task, const PageResult& result) const;

  std::string fingerprint_;
  std::optional<ResultFile> file_;
  bool drops_old_lines_ = false;
  std::map<LineKey, ResultFile::Extent> saved_;
  Descriptor stream_;                      // Without a file.
  std::map<LineKey, std::string> unsent_;  // Empty for a line that is still to come.
  int64_t kept_ = 0;
  int64_t succeeded_ = 0;
  int64_t cut_short_ = 0;
  int64_t failed_ = 0;
};

}  // namespace foveal::cli
