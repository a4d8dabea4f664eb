#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "base/child_process.h"
#include "media/document/document.h"
#include "media/document/pdf_replies.h"

namespace foveal {

/// One run of `foveal-pdf`, which has one file open and never sees another. One thread at a time
/// calls it. Failures are RequestErrors without a field, after which it is of no more use.
///
/// The program dies with the thread that started it, so that thread must outlive its last use.
class PdfProcess {
 public:
  /// Opens the PDF that starts at `start` in `file`.
  PdfProcess(std::shared_ptr<const UniqueFd> file, uint64_t start, const DocumentLimits& limits);

  int pages() const { return pages_; }
  PageBox measure(int page, const DocumentLimits& limits);
  DrawnPage draw(int page, ImageSize size, const DocumentLimits& limits);

  /// PDFium keeps all that it has read of a file, so a process is ended once it has grown, or has
  /// drawn many pages.
  bool is_worth_keeping() const;

 private:
  /// Sends `request`, and returns the reader of its reply. `limits` must outlive that.
  template <class Request>
  PdfOutput ask(const Request& request, uint64_t pixel_bytes, const DocumentLimits& limits);

  std::shared_ptr<const UniqueFd> file_;  // Held so that the file's other processes share it.
  UniqueFd requests_;
  std::unique_ptr<ChildProcess> child_;
  int pages_ = 0;
  int pages_drawn_ = 0;
};

/// The processes that have a file open and nothing to do, so that its next page needs no new one.
/// It keeps a few, each for a few seconds. Any thread may call it.
class IdlePdfProcesses {
 public:
  /// The one that all open PDFs share. It lives as long as any of them.
  static std::shared_ptr<IdlePdfProcesses> shared();

  IdlePdfProcesses();
  IdlePdfProcesses(const IdlePdfProcesses&) = delete;
  IdlePdfProcesses& operator=(const IdlePdfProcesses&) = delete;
  ~IdlePdfProcesses();

  void put(const Document* owner, std::unique_ptr<PdfProcess> process);

  /// Null if `owner` has none here.
  std::unique_ptr<PdfProcess> take(const Document* owner);

 private:
  struct Entry {
    const Document* owner;
    std::unique_ptr<PdfProcess> process;
    std::chrono::steady_clock::time_point expiry;
  };

  void end_expired();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Entry> entries_;  // Newest first.
  bool stopping_ = false;
  std::thread reaper_;
};

}  // namespace foveal
