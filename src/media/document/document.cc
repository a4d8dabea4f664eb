#include "media/document/document.h"

#include <fcntl.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "base/system.h"
#include "media/document/pdf_document.h"
#include "media/document/tiff_document.h"
#include "media/image/tiff_directory.h"

namespace foveal {
namespace {

constexpr std::string_view kPdfHeader = "%PDF-";
constexpr size_t kEdgeBytes = size_t{64} << 10;  // How far into a file its marks are looked for.
constexpr uint64_t kMaxTiffFileBytes = uint64_t{4} << 30;

/// Returns where a PDF starts in a file with this start and end. Web servers and mail programs may
/// have put lines before it; but text that only speaks of PDFs is none, and nor is an image or an
/// archive that holds one.
std::optional<size_t> find_pdf_start(std::string_view head, std::string_view tail) {
  const size_t start = head.find(kPdfHeader);
  if (start == head.npos) return std::nullopt;
  if (start == 0) return start;
  const bool has_body = head.find(" obj", start) != head.npos && tail.find("%%EOF") != tail.npos;
  if (!has_body || file_kind(head) != FileKind::kUnknown) return std::nullopt;
  return start;
}

std::optional<size_t> find_pdf_start(std::string_view bytes) {
  return find_pdf_start(bytes.substr(0, kEdgeBytes),
                        bytes.substr(bytes.size() - std::min(bytes.size(), kEdgeBytes)));
}

std::string read_range(const File& file, uint64_t offset, size_t size) {
  std::string bytes(size, '\0');
  file.read_at(offset, bytes.data(), size);
  return bytes;
}

}  // namespace

bool is_document(std::string_view bytes) {
  return image::is_tiff(bytes) ? is_tiff_document(bytes) : find_pdf_start(bytes).has_value();
}

std::shared_ptr<const Document> open_document(std::string bytes, const Digest& digest,
                                              const DocumentLimits& limits) {
  const std::optional<size_t> start = find_pdf_start(bytes);
  if (!start) return open_tiff_document(std::move(bytes), digest);
  return open_pdf_document({.bytes = std::move(bytes), .start = *start}, digest, limits);
}

std::shared_ptr<const Document> open_document_file(const std::filesystem::path& path,
                                                   const DocumentLimits& limits) {
  const File file(path);
  const size_t edge = std::min<uint64_t>(file.size(), kEdgeBytes);
  const std::string head = read_range(file, 0, edge);
  if (const auto start = find_pdf_start(head, read_range(file, file.size() - edge, edge))) {
    const auto changed = std::filesystem::last_write_time(path).time_since_epoch().count();
    const Digest digest = Sha256().add(changed).add(file.size()).add_bytes(path.native()).finish();
    auto descriptor = std::make_shared<const UniqueFd>(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (descriptor->get() < 0) throw Error("cannot open {} a second time", quote(path.native()));
    return open_pdf_document({.file = std::move(descriptor), .start = *start}, digest, limits);
  }
  if (!image::is_tiff(head)) return nullptr;
  if (file.size() > kMaxTiffFileBytes) {
    throw bad_value("", "the TIFF is {}, over the limit of {}; split it", format_bytes(file.size()),
                    format_bytes(kMaxTiffFileBytes));
  }
  std::string bytes = read_range(file, 0, file.size());
  if (!is_tiff_document(bytes)) return nullptr;
  const Digest digest = Sha256().add_bytes(bytes).finish();
  return open_tiff_document(std::move(bytes), digest);
}

}  // namespace foveal
