#include "media/document/pdf_process.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/system.h"
#include "media/document/pdf_protocol.h"

namespace foveal {
namespace {

static_assert(pdf_protocol::kFileDescriptor == ChildProcess::kFileDescriptor);

constexpr uint64_t kGrownProcessBytes = uint64_t{96} << 20;
constexpr int kPagesPerProcess = 64;
constexpr size_t kMaxIdleProcesses = 16;
constexpr std::chrono::seconds kIdleTime{2};

/// The program, then the folders of fonts: PDFium's usual ones, and the user's.
std::vector<std::string> renderer_command() {
  std::optional<std::string> program = ChildProcess::find_program("foveal-pdf");
  if (!program) {
    throw bad_value("",
                    "foveal cannot draw PDFs, since the program foveal-pdf is not beside its own; "
                    "install it there, or send the pages as images");
  }
  std::vector<std::string> command = {std::move(*program), "/usr/share/fonts",
                                      "/usr/share/X11/fonts/Type1", "/usr/share/X11/fonts/TTF",
                                      "/usr/local/share/fonts"};
  if (const std::optional<std::string> home = environment("HOME")) {
    command.push_back(*home + "/.fonts");
    command.push_back(*home + "/.local/share/fonts");
  }
  return command;
}

RequestError renderer_error(const ChildFailure& failure, const DocumentLimits& limits) {
  switch (failure.cause()) {
    case ChildFailure::Cause::kSystem:
      return {RequestError::Kind::kUnavailable, "", "cannot run the PDF renderer: {}",
              failure.what()};
    case ChildFailure::Cause::kCancelled:
      return bad_value("", "the PDF's drawing was cancelled");
    case ChildFailure::Cause::kTime:
      return bad_value("",
                       "the PDF takes over {} s to draw; simplify it, or raise FOVEAL_PDF_TIMEOUT",
                       std::chrono::duration<double>(limits.timeout).count());
    case ChildFailure::Cause::kMemory:
      return bad_value("",
                       "the PDF takes over {} of memory to draw; simplify it, or raise "
                       "FOVEAL_MAX_PDF_MEMORY",
                       format_bytes(limits.memory_bytes));
    case ChildFailure::Cause::kGaveUp:
      return bad_value("", "cannot draw the PDF: {}", failure.what());
    default:
      return bad_value("", "the PDF renderer crashed ({}); the file may be damaged",
                       failure.what());
  }
}

}  // namespace

template <class Request>
PdfOutput PdfProcess::ask(const Request& request, uint64_t pixel_bytes,
                          const DocumentLimits& limits) {
  // A socket, unlike a pipe, raises no signal if the child has died; reading then says why it did.
  while (send(requests_.get(), &request, sizeof request, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 &&
         errno == EINTR) {
  }
  const ChildProcess::Limits watch{.deadline = std::chrono::steady_clock::now() + limits.timeout,
                                   .memory_bytes = limits.memory_bytes + pixel_bytes,
                                   .cancelled = limits.cancelled};
  return [this, watch, &limits](void* to, size_t bytes) {
    try {
      child_->read(to, bytes, watch);
    } catch (const ChildFailure& failure) {
      throw renderer_error(failure, limits);
    }
  };
}

PdfProcess::PdfProcess(std::shared_ptr<const UniqueFd> file, uint64_t start,
                       const DocumentLimits& limits)
    : file_(std::move(file)) {
  try {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
      throw ChildFailure(ChildFailure::Cause::kSystem, std::generic_category().message(errno));
    }
    requests_ = UniqueFd(ends[0]);
    const UniqueFd input(ends[1]);
    child_ = std::make_unique<ChildProcess>(renderer_command(), input, *file_);
  } catch (const ChildFailure& failure) {
    throw renderer_error(failure, limits);
  }
  pages_ = read_file_reply(ask(pdf_protocol::Opening{start}, 0, limits));
}

PageBox PdfProcess::measure(int page, const DocumentLimits& limits) {
  return read_size_reply(ask(pdf_protocol::PageRequest{.index = page - 1}, 0, limits));
}

DrawnPage PdfProcess::draw(int page, ImageSize size, const DocumentLimits& limits) {
  ++pages_drawn_;
  const pdf_protocol::PageRequest request{page - 1, size.width, size.height};
  return read_page_reply(ask(request, rgb_bytes(size), limits), size);
}

bool PdfProcess::is_worth_keeping() const {
  return pages_drawn_ < kPagesPerProcess && child_->memory_bytes() < kGrownProcessBytes;
}

std::shared_ptr<IdlePdfProcesses> IdlePdfProcesses::shared() {
  static std::mutex mutex;
  static std::weak_ptr<IdlePdfProcesses> current;
  const std::lock_guard lock(mutex);
  std::shared_ptr<IdlePdfProcesses> idle = current.lock();
  if (!idle) current = idle = std::make_shared<IdlePdfProcesses>();
  return idle;
}

IdlePdfProcesses::IdlePdfProcesses() : reaper_([this] { end_expired(); }) {}

IdlePdfProcesses::~IdlePdfProcesses() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  reaper_.join();
}

void IdlePdfProcesses::put(const Document* owner, std::unique_ptr<PdfProcess> process) {
  std::unique_ptr<PdfProcess> oldest;  // Ended after the lock is released.
  const std::lock_guard lock(mutex_);
  entries_.push_front({owner, std::move(process), std::chrono::steady_clock::now() + kIdleTime});
  if (entries_.size() == 1) changed_.notify_one();
  if (entries_.size() <= kMaxIdleProcesses) return;
  oldest = std::move(entries_.back().process);
  entries_.pop_back();
}

std::unique_ptr<PdfProcess> IdlePdfProcesses::take(const Document* owner) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(entries_, owner, &Entry::owner);
  if (found == entries_.end()) return nullptr;
  std::unique_ptr<PdfProcess> process = std::move(found->process);
  entries_.erase(found);
  return process;
}

void IdlePdfProcesses::end_expired() {
  name_thread("foveal-pdf-idle");
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    if (entries_.empty()) {
      changed_.wait(lock);
    } else if (const auto expiry = entries_.back().expiry;
               std::chrono::steady_clock::now() < expiry) {
      changed_.wait_until(lock, expiry);
    } else {
      std::unique_ptr<PdfProcess> expired = std::move(entries_.back().process);
      entries_.pop_back();
      lock.unlock();
      expired.reset();
      lock.lock();
    }
  }
}

}  // namespace foveal
