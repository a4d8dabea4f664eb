#include "media/document/pdf_document.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "media/document/pdf_process.h"

namespace foveal {
namespace {

constexpr double kPointsPerInch = 72;
constexpr int64_t kMaxPagePixels = int64_t{1} << 26;  // A0 at 200 dpi fits.
constexpr double kMaxPageSide = 1 << 16;

/// Returns a page's size at `dpi`, rounded up as pypdfium2 does, and held to `max_pixels`.
///
/// PDFium does not report a page's UserUnit. A page under half an inch long can only be meant in a
/// larger unit, so it is taken to be 11 inches long.
ImageSize size_at(PageBox box, double dpi, int64_t max_pixels) {
  constexpr double kShortestPage = kPointsPerInch / 2;
  constexpr double kUsualPageInches = 11;
  const double length = std::max(box.width, box.height);
  const double scale =
      length < kShortestPage ? dpi * kUsualPageInches / length : dpi / kPointsPerInch;
  const double width = std::ceil(box.width * scale);
  const double height = std::ceil(box.height * scale);
  const auto most_pixels = static_cast<double>(std::min(max_pixels, kMaxPagePixels));
  const double shrink = std::min({1.0, std::sqrt(most_pixels / (width * height)),
                                  std::min(kMaxPageSide, most_pixels) / std::max(width, height)});
  return {std::max(static_cast<int>(width * shrink), 1),
          std::max(static_cast<int>(height * shrink), 1)};
}

class PdfDocument final : public Document {
 public:
  PdfDocument(PdfSource source, const Digest& digest, const DocumentLimits& limits)
      : Document(digest), source_(std::move(source)), shared_file_(source_.file) {
    std::unique_ptr<PdfProcess> process = start_process(limits);
    pages_ = process->pages();
    idle_->put(this, std::move(process));
  }

  ~PdfDocument() override {
    while (idle_->take(this)) {
    }
  }

  int pages() const override { return pages_; }
  uint64_t held_bytes() const override { return source_.bytes.size(); }
  bool is_scalable() const override { return true; }

  ImageCost measure(int page, double dpi, const DocumentLimits& limits) const override {
    const ImageSize size = size_at(box_of(page, limits), dpi, limits.decoding.max_pixels);
    return {size, 2 * rgb_bytes(size)};  // The process has a copy.
  }

  DrawnPage draw(int page, ImageSize size, const DocumentLimits& limits) const override {
    std::unique_ptr<PdfProcess> process = take_process(limits);
    DrawnPage drawn = process->draw(page, size, limits);
    if (process->is_worth_keeping()) idle_->put(this, std::move(process));
    return drawn;
  }

 private:
  /// Sizes are remembered, so a file whose pages are cached needs no process when it is sent again.
  PageBox box_of(int page, const DocumentLimits& limits) const {
    {
      const std::lock_guard lock(mutex_);
      if (const auto known = boxes_.find(page); known != boxes_.end()) return known->second;
    }
    std::unique_ptr<PdfProcess> process = take_process(limits);
    const PageBox box = process->measure(page, limits);
    idle_->put(this, std::move(process));
    const std::lock_guard lock(mutex_);
    return boxes_[page] = box;
  }

  std::unique_ptr<PdfProcess> take_process(const DocumentLimits& limits) const {
    std::unique_ptr<PdfProcess> process = idle_->take(this);
    return process ? std::move(process) : start_process(limits);
  }

  std::unique_ptr<PdfProcess> start_process(const DocumentLimits& limits) const {
    return std::make_unique<PdfProcess>(file(), source_.start, limits);
  }

  /// A file in memory has a descriptor only while it has a process, since a request or a cache may
  /// hold more files than there are descriptors.
  std::shared_ptr<const UniqueFd> file() const {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<const UniqueFd> file = shared_file_.lock();
    try {
      if (!file) file = std::make_shared<const UniqueFd>(ChildProcess::memory_file(source_.bytes));
    } catch (const ChildFailure& failure) {
      throw RequestError(RequestError::Kind::kUnavailable, "",
                         "cannot pass the file to the PDF renderer: {}", failure.what());
    }
    shared_file_ = file;
    return file;
  }

  const PdfSource source_;
  const std::shared_ptr<IdlePdfProcesses> idle_ = IdlePdfProcesses::shared();
  int pages_ = 0;

  mutable std::mutex mutex_;
  mutable std::weak_ptr<const UniqueFd> shared_file_;
  mutable std::unordered_map<int, PageBox> boxes_;
};

}  // namespace

std::shared_ptr<const Document> open_pdf_document(PdfSource source, const Digest& digest,
                                                  const DocumentLimits& limits) {
  return std::make_shared<const PdfDocument>(std::move(source), digest, limits);
}

}  // namespace foveal
