#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/worker_pool.h"
#include "commands/batch/batch_progress.h"
#include "commands/read/page_reader.h"
#include "commands/read/read_output.h"
#include "commands/stop_signals.h"

namespace foveal::cli {

/// Opens files a few ahead, keeps the reader fed with their pages, and saves the results. The model
/// is loaded only once a page needs it.
class ReadRunner {
 public:
  /// The arguments must outlive it.
  ReadRunner(const ReadOptions& options, std::span<const InputFile> files, ReadOutput& output);
  ReadRunner(const ReadRunner&) = delete;
  ReadRunner& operator=(const ReadRunner&) = delete;
  ~ReadRunner() { closing_ = true; }

  /// Returns once every page has its line. Throws Error if a signal or a fault ends it before.
  void run();

  /// The exit status for the signal that ended it, if one did.
  std::optional<int> signal_status() const;

  /// The time since the model was ready.
  double seconds() const;

 private:
  struct OpenedFile {
    PageTask task;          // For the whole file.
    std::deque<int> pages;  // Those still to be asked for.
    std::string error;
  };

  OpenedFile open_file(size_t index) const;
  bool advance();
  void take_opened(OpenedFile opened);
  void start_reader();
  void save_finished();
  void save(const PageTask& task, const PageResult& result);
  void show_progress();

  const ReadOptions* options_;
  std::span<const InputFile> files_;
  ReadOutput* output_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::optional<StopSignals> signals_;
  std::optional<BatchProgress> progress_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::pair<PageTask, PageResult>> finished_;  // Guarded by the mutex.
  std::atomic<bool> closing_ = false;

  WorkerPool openers_;  // The processes that they start must last as long as the reader.
  std::deque<std::future<OpenedFile>> opening_;
  size_t files_taken_ = 0;
  int64_t lines_found_ = 0;  // That those files need.
  OpenedFile current_;
  int open_requests_ = 0;
  std::unique_ptr<PageReader> reader_;
};

}  // namespace foveal::cli
