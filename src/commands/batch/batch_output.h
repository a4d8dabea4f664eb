#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "commands/batch/descriptor.h"
#include "commands/batch/earlier_results.h"
#include "commands/batch/place.h"
#include "commands/batch/result_file.h"

namespace foveal::cli {

/// A batch's results. Each goes to a local file as soon as it is finished, and they reach their
/// place in input order: a regular file is that local file, and is sorted at the end; a URL gets it
/// then; a pipe gets each line once those before it are done. Failures are Errors.
class BatchOutput {
 public:
  /// What to do about results that are already there.
  enum class Existing { kRefuse, kResume, kOverwrite };

  /// Throws if `place` plainly cannot be written, or holds what `existing` does not allow. It
  /// changes nothing. `requests` must outlive it.
  BatchOutput(BatchPlace place, Existing existing, std::span<const RequestKey> requests);

  /// Creates the file, or drops from it what this run will replace.
  void start();

  /// Whether the request at this index of the input has its line.
  bool has(int64_t index) const { return lines_.of_requests[index].size > 0; }
  int64_t succeeded() const { return succeeded_; }
  int64_t failed() const { return failed_; }
  /// The requests without a line.
  int64_t missing() const { return std::ssize(requests_) - succeeded_ - failed_; }

  void save(int64_t index, std::string_view line, bool succeeded);

  /// Passes on to a pipe what is next in order, and syncs now and then. Call it often.
  void flush();

  /// Once every request has its line: puts the local file in input order.
  void sort();
  /// After `sort`: uploads it, and removes it unless it is the place itself.
  void deliver();

  /// In place of those two, for a run that has stopped. It passes on all that it can, and returns
  /// what to tell the user: where the results are, and how to go on.
  std::string abandon();

  /// The place, for messages.
  std::string name() const;

 private:
  bool is_file() const { return !place_.url && !is_pipe_; }
  void open_file();
  void pass_on(bool skips_gaps);
  void upload();

  BatchPlace place_;
  Existing existing_;
  std::span<const RequestKey> requests_;
  bool is_pipe_;  // Standard output, or anything else that is not a regular file.
  std::optional<ResultFile> file_;
  Descriptor pipe_;
  EarlierResults lines_;  // This run's are added.
  int64_t passed_on_ = 0;
  int64_t succeeded_ = 0;
  int64_t failed_ = 0;
};

}  // namespace foveal::cli
