#include "media/document/tiff_document.h"

#include <tiff.h>

#include <algorithm>
#include <cmath>
#include <unordered_set>
#include <utility>
#include <vector>

#include "base/error.h"
#include "media/image/orientation.h"
#include "media/image/tiff_directory.h"

namespace foveal {
namespace {

using image::TiffDirectory;

struct TiffPage {
  uint64_t directory = 0;
  double pixel_aspect = 1;  // An upright pixel's height over its width.
};

/// False for a thumbnail, a level of a pyramid, or a mask.
bool is_page(const TiffDirectory& directory) {
  const uint64_t kind = directory.integer(TIFFTAG_SUBFILETYPE).value_or(0);
  return (kind & (FILETYPE_REDUCEDIMAGE | FILETYPE_MASK)) == 0 &&
         directory.integer(TIFFTAG_OSUBFILETYPE) != OFILETYPE_REDUCEDIMAGE;
}

/// A standard fax has 204 by 98 dots an inch, and a superfine one 204 by 391. A fine one's 204 by
/// 196 count as square, as do the resolutions of images that are not bilevel.
double fax_pixel_aspect(const TiffDirectory& directory) {
  constexpr double kLeastStretch = 1.2;
  constexpr double kMostStretch = 4.5;
  if (directory.integer(TIFFTAG_BITSPERSAMPLE).value_or(1) != 1) return 1;
  const double across = directory.rational(TIFFTAG_XRESOLUTION).value_or(0);
  const double down = directory.rational(TIFFTAG_YRESOLUTION).value_or(0);
  if (across <= 0 || down <= 0) return 1;
  const double stretch = std::max(across / down, down / across);
  if (stretch < kLeastStretch || stretch > kMostStretch) return 1;
  const auto tag = static_cast<uint32_t>(directory.integer(TIFFTAG_ORIENTATION).value_or(1));
  return image::Orientation::from_tag(tag).transpose ? down / across : across / down;
}

/// Empty if the first directory is damaged, which the image decoder reports, or if none is a page.
std::vector<TiffPage> list_tiff_pages(std::string_view bytes) {
  std::vector<TiffPage> pages;
  std::unordered_set<uint64_t> seen;  // A chain that loops has shown all its pages.
  for (uint64_t offset = TiffDirectory::first(bytes); offset != 0 && seen.insert(offset).second;) {
    const TiffDirectory directory(bytes, offset);
    if (!directory.is_sound()) {
      if (seen.size() == 1) break;
      throw bad_value("", "the TIFF is damaged or cut off after page {}; send the whole file",
                      pages.size());
    }
    if (seen.size() > kMaxDocumentPages) {
      throw bad_value("", "the TIFF has over {} pages; split it", kMaxDocumentPages);
    }
    if (is_page(directory)) pages.push_back({offset, fax_pixel_aspect(directory)});
    offset = directory.next();
  }
  return pages;
}

class TiffDocument final : public Document {
 public:
  TiffDocument(std::string bytes, const Digest& digest)
      : Document(digest), bytes_(std::move(bytes)), pages_(list_tiff_pages(bytes_)) {}

  int pages() const override { return static_cast<int>(pages_.size()); }
  uint64_t held_bytes() const override { return bytes_.size(); }
  bool is_scalable() const override { return false; }

  ImageCost measure(int page, double /*dpi*/, const DocumentLimits& limits) const override {
    const ImageCost stored = read_image_cost(bytes_, options_for(page, limits));
    const double aspect = pages_.at(page - 1).pixel_aspect;
    const ImageSize size{static_cast<int>(std::lround(stored.size.width / std::min(aspect, 1.0))),
                         static_cast<int>(std::lround(stored.size.height * std::max(aspect, 1.0)))};
    if (size == stored.size) return stored;
    if (int64_t{size.width} * size.height > limits.decoding.max_pixels) {
      throw bad_value("",
                      "with square pixels it is {}x{}, over the limit of {} pixels; scale it down, "
                      "or raise VLLM_MAX_IMAGE_PIXELS",
                      size.width, size.height, limits.decoding.max_pixels);
    }
    return {size, stored.decoding_bytes + resizing_bytes(stored.size, size)};
  }

  DrawnPage draw(int page, ImageSize size, const DocumentLimits& limits) const override {
    return {resize(decode_image(bytes_, options_for(page, limits), limits.cancelled), size,
                   Resampling::kBicubic)};
  }

 private:
  DecodeOptions options_for(int page, const DocumentLimits& limits) const {
    DecodeOptions options = limits.decoding;
    options.tiff_directory = pages_.at(page - 1).directory;
    return options;
  }

  std::string bytes_;
  std::vector<TiffPage> pages_;
};

}  // namespace

bool is_tiff_document(std::string_view bytes) {
  const std::vector<TiffPage> pages = list_tiff_pages(bytes);
  if (pages.size() != 1) return !pages.empty();
  return pages[0].directory != TiffDirectory::first(bytes) || pages[0].pixel_aspect != 1;
}

std::shared_ptr<const Document> open_tiff_document(std::string bytes, const Digest& digest) {
  return std::make_shared<const TiffDocument>(std::move(bytes), digest);
}

}  // namespace foveal
