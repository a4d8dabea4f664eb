#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/sha256.h"
#include "media/image/cost.h"
#include "media/image/image.h"

namespace foveal {

inline constexpr int kMaxDocumentPages = 1 << 16;

struct DocumentLimits {
  DecodeOptions decoding;
  uint64_t memory_bytes = uint64_t{1} << 30;  // For a PDF's process, beside the page's pixels.
  std::chrono::milliseconds timeout = std::chrono::seconds(20);  // For opening, and for each page.
  std::function<bool()> cancelled = [] { return false; };
};

struct DrawnPage {
  Image image;
  std::string text_layer;  // The text that a PDF holds for the page, in UTF-8.
};

/// An open file of pages: a PDF, or a TIFF that is more than one plain image. Pages count from 1.
/// Any number of threads may call it. Calls block, and throw RequestError without a field.
class Document {
 public:
  Document(const Document&) = delete;
  Document& operator=(const Document&) = delete;
  virtual ~Document() = default;

  /// Equal only for equal content.
  const Digest& digest() const { return digest_; }

  virtual int pages() const = 0;

  /// The bytes of the file that it keeps in memory.
  virtual uint64_t held_bytes() const = 0;

  /// Whether a page can be drawn at any size, as a PDF's can.
  virtual bool is_scalable() const = 0;

  /// A page's size, at `dpi` if it is scalable.
  virtual ImageCost measure(int page, double dpi, const DocumentLimits& limits) const = 0;

  /// `size` is the measured one, unless the page is scalable.
  virtual DrawnPage draw(int page, ImageSize size, const DocumentLimits& limits) const = 0;

 protected:
  explicit Document(const Digest& digest) : digest_(digest) {}

 private:
  Digest digest_;
};

/// Whether `open_document` takes these bytes, which are known by content. A TIFF whose later pages
/// are lost is a RequestError.
bool is_document(std::string_view bytes);

std::shared_ptr<const Document> open_document(std::string bytes, const Digest& digest,
                                              const DocumentLimits& limits);

/// Opens a file on the disk, or returns null if it is no document. A PDF is read only as its pages
/// need, and its digest is of its path and time of change. A file that cannot be read is an Error.
std::shared_ptr<const Document> open_document_file(const std::filesystem::path& path,
                                                   const DocumentLimits& limits);

}  // namespace foveal
