#include "commands/read/read_runner.h"

#include <unistd.h>

#include <algorithm>

#include "base/log.h"

namespace foveal::cli {
namespace {

constexpr size_t kFilesAhead = 4;
constexpr std::chrono::milliseconds kReadPollInterval{2};

}  // namespace

ReadRunner::ReadRunner(const ReadOptions& options, std::span<const InputFile> files,
                       ReadOutput& output)
    : options_(&options), files_(files), output_(&output), openers_("foveal-open", kFilesAhead) {}

void ReadRunner::run() {
  while (files_taken_ < files_.size() || !current_.pages.empty() || open_requests_ > 0) {
    if (!advance()) {
      std::unique_lock lock(mutex_);
      changed_.wait_for(lock, kReadPollInterval, [&] { return !finished_.empty(); });
    }
    save_finished();
    output_->flush();
    show_progress();
  }
  progress_.reset();
}

std::optional<int> ReadRunner::signal_status() const {
  return signals_ && signals_->received() ? std::optional(signals_->exit_status()) : std::nullopt;
}

double ReadRunner::seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

/// Runs on one of `openers_`.
ReadRunner::OpenedFile ReadRunner::open_file(size_t index) const {
  const InputFile& file = files_[index];
  OpenedFile opened{.task = {.file = &file, .file_index = index}, .error = file.problem};
  if (!opened.error.empty()) return opened;
  try {
    opened.task.file_fingerprint = file_fingerprint(file.path);
    if (!file.is_video) {
      const ChatOptions& chat = options_->serve.chat;
      opened.task.document =
          open_document_file(file.path, {.memory_bytes = chat.max_pdf_memory_bytes,
                                         .timeout = chat.pdf_timeout,
                                         .cancelled = [this] { return closing_.load(); }});
    }
    std::vector<int> pages = {file.is_video ? 0 : 1};
    if (const auto& document = opened.task.document) {
      pages = select_pages(options_->pages ? *options_->pages : std::vector<PageRange>(1),
                           document->pages(), MissingPages::kSkip);
      std::ranges::sort(pages);
    }
    opened.pages.assign(pages.begin(), std::unique(pages.begin(), pages.end()));
  } catch (const std::exception& error) {
    opened.error = error.what();
  }
  return opened;
}

/// Takes the next file or asks for the next page. Returns false if neither can be done yet.
bool ReadRunner::advance() {
  while (opening_.size() < kFilesAhead && files_taken_ + opening_.size() < files_.size()) {
    const auto task = std::make_shared<std::packaged_task<OpenedFile()>>(
        [this, index = files_taken_ + opening_.size()] { return open_file(index); });
    opening_.push_back(task->get_future());
    openers_.post([task] { (*task)(); });
  }
  if (current_.pages.empty()) {
    if (opening_.empty() ||
        opening_.front().wait_for(kReadPollInterval) != std::future_status::ready) {
      return false;
    }
    take_opened(opening_.front().get());
    opening_.pop_front();
    return true;
  }
  if (!reader_) start_reader();
  if (open_requests_ >= (options_->max_inflight ? *options_->max_inflight : reader_->appetite())) {
    return false;
  }
  PageTask task = current_.task;
  task.page = current_.pages.front();
  current_.pages.pop_front();
  output_->expect(task);
  ++open_requests_;
  PageTask named = task;
  named.document = nullptr;  // A file is closed once its last page is drawn.
  reader_->read(task, [this, named = std::move(named)](PageResult result) {
    const std::lock_guard lock(mutex_);
    finished_.emplace_back(named, std::move(result));
    changed_.notify_one();
  });
  return true;
}

void ReadRunner::take_opened(OpenedFile opened) {
  current_ = std::move(opened);
  ++files_taken_;
  std::erase_if(current_.pages,
                [&](int page) { return output_->has(current_.task.file_index, page); });
  lines_found_ += std::ssize(current_.pages);
  if (current_.error.empty()) return;
  ++lines_found_;
  save(current_.task, {.error = current_.error});
}

void ReadRunner::start_reader() {
  reader_ = options_->server ? make_remote_reader(*options_->server, *options_)
                             : make_local_reader(*options_);
  start_ = std::chrono::steady_clock::now();
  signals_.emplace();
  log::info("Reading {} file(s)", files_.size());
  progress_.emplace(0, options_->output || !isatty(STDOUT_FILENO), "pages");
}

void ReadRunner::save_finished() {
  std::vector<std::pair<PageTask, PageResult>> results;
  {
    const std::lock_guard lock(mutex_);
    results.swap(finished_);
  }
  open_requests_ -= static_cast<int>(results.size());
  const PageResult* fatal = nullptr;
  for (const auto& [task, result] : results) {
    if (result.ends_run) {
      fatal = &result;
    } else {
      save(task, result);
    }
  }
  if (signal_status()) throw Error("interrupted");
  if (fatal) throw Error("{}", fatal->error);
}

void ReadRunner::save(const PageTask& task, const PageResult& result) {
  if (!result.error.empty()) log::warning("{}: {}", shown_path(task.file->path), result.error);
  output_->save(task, result);
}

/// The files not yet opened count as long as the others are on average.
void ReadRunner::show_progress() {
  if (!progress_) return;
  const auto unopened = static_cast<int64_t>(files_.size() - files_taken_);
  const auto opened = static_cast<int64_t>(files_taken_);
  progress_->set_total(lines_found_ + unopened * (lines_found_ + output_->kept()) / opened);
  progress_->update(output_->succeeded() + output_->failed(), output_->failed());
}

}  // namespace foveal::cli
