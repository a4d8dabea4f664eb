#include "media/image/image.h"

#include <algorithm>
#include <memory>
#include <new>
#include <string>
#include <utility>

#include "base/error.h"
#include "media/image/animation.h"
#include "media/image/bytes.h"
#include "media/image/cost.h"
#include "media/image/decoder.h"

namespace foveal {
namespace {

using namespace std::string_view_literals;
using image::slice;

// Decoders hold a few rows at up to 16 bytes a pixel before they have seen any data.
constexpr int64_t kMaxSide = 1'000'000;

constexpr std::string_view kImageFormats =
    "JPEG, PNG, WebP, GIF, BMP, TIFF, HEIC, AVIF, JPEG 2000 or PPM";

struct Signature {
  size_t offset;
  std::string_view magic;
  std::string_view name;
  std::unique_ptr<image::Decoder> (*make_decoder)(std::string_view) = nullptr;
};

/// The first match counts. Formats without a decoder are here to be named in the refusal.
constexpr Signature kSignatures[] = {
    {0, "\xff\xd8\xff", "JPEG", image::make_jpeg_decoder},
    {0, "\x89PNG\r\n\x1a\n", "PNG", image::make_png_decoder},
    {0, "GIF87a", "GIF", image::make_gif_decoder},
    {0, "GIF89a", "GIF", image::make_gif_decoder},
    {0, "BM", "BMP", image::make_bmp_decoder},
    {0, "II*\0"sv, "TIFF", image::make_tiff_decoder},
    {0, "MM\0*"sv, "TIFF", image::make_tiff_decoder},
    {0, "II+\0"sv, "TIFF", image::make_tiff_decoder},
    {0, "MM\0+"sv, "TIFF", image::make_tiff_decoder},
    {8, "WEBP", "WebP", image::make_webp_decoder},
    {4, "ftypavi", "AVIF", image::make_heif_decoder},
    {4, "ftyphe", "HEIC", image::make_heif_decoder},
    {4, "ftypmif", "HEIF", image::make_heif_decoder},
    {4, "ftypmsf1", "HEIF", image::make_heif_decoder},
    {4, "jP  ", "JPEG 2000", image::make_jpeg2000_decoder},
    {0, "\xff\x4f\xff\x51", "JPEG 2000", image::make_jpeg2000_decoder},
    {0, "P1", "PBM", image::make_pnm_decoder},
    {0, "P2", "PGM", image::make_pnm_decoder},
    {0, "P3", "PPM", image::make_pnm_decoder},
    {0, "P4", "PBM", image::make_pnm_decoder},
    {0, "P5", "PGM", image::make_pnm_decoder},
    {0, "P6", "PPM", image::make_pnm_decoder},
    {4, "ftyp", "an MP4 or QuickTime video"},
    {0, "\x1a\x45\xdf\xa3", "a WebM or Matroska video"},
    {4, "moov", "a QuickTime video"},
    {4, "mdat", "a QuickTime video"},
    {4, "wide", "a QuickTime video"},
    {8, "AVI ", "an AVI video"},
    {0, "FLV\1", "an FLV video"},
    {0, "\0\0\1\xba"sv, "an MPEG video"},
    {0, "\0\0\1\xb3"sv, "an MPEG video"},
    {0, "\x30\x26\xb2\x75", "a Windows Media video"},
    {0, "OggS", "an Ogg video"},
    {0, "\x06\x0e\x2b\x34", "an MXF video"},
    {0, "DKIF", "an IVF video"},
    {0, ".RMF", "a RealMedia video"},
    {0, "YUV4MPEG2", "a Y4M video"},
    {0, "nut/multimedia", "a NUT video"},
    {0, "\xff\x0a", "a JPEG XL image"},
    {4, "JXL ", "a JPEG XL image"},
    {0, "8BPS", "a Photoshop document"},
    {0, "\0\0\1\0"sv, "a Windows icon"},
    {0, "%PDF-", "a PDF document"},
    {0, "PK\3\4", "a ZIP archive or an Office document"},
    {0, "\x1f\x8b", "a gzip archive"},
    {0, "/9j/", "base64 text of a JPEG image (encoded once too often)"},
    {0, "iVBORw0KGgo", "base64 text of a PNG image (encoded once too often)"},
};

/// MPEG-TS has no signature, but each packet starts with the same byte. M2TS puts four before it.
bool is_transport_stream(std::string_view bytes) {
  const auto has_packets = [&](size_t prefix) {
    for (size_t packet = 0; packet < 4; ++packet) {
      if (slice(bytes, packet * (188 + prefix) + prefix, 1) != "G") return false;
    }
    return true;
  };
  return has_packets(0) || has_packets(4);
}

/// It never quotes the bytes, which the sender of a URL may have no right to read.
/// Markup has no fixed signature: a byte order mark, a declaration or comments may come first.
std::string describe_unknown(std::string_view bytes) {
  if (bytes.empty()) return "empty";
  if (is_transport_stream(bytes)) return "an MPEG-TS video";
  std::string start(slice(bytes, 0, 1024));
  for (char& c : start) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  if (std::min(start.find("<html"), start.find("<!doctype html")) != std::string::npos) {
    return "an HTML page (perhaps an error or a sign-in page)";
  }
  if (start.find("<svg") != std::string::npos) return "an SVG drawing";
  return "in no known image format";
}

const Signature* find_signature(std::string_view bytes) {
  return std::ranges::find_if(kSignatures, [&](const Signature& signature) {
    return slice(bytes, signature.offset).starts_with(signature.magic);
  });
}

const Signature& identify(std::string_view bytes) {
  const Signature* found = find_signature(bytes);
  const bool known = found != std::end(kSignatures);
  if (known && found->make_decoder != nullptr) return *found;
  throw bad_value("", "the image data is {}; send a {} image",
                  known ? std::string(found->name) : describe_unknown(bytes), kImageFormats);
}

ImageSize checked_size(const image::Header& header, std::string_view format, int64_t max_pixels) {
  const auto [width, height, orientation] = header;
  if (width <= 0 || height <= 0) throw image::DecodeError("its size is {}x{}", width, height);
  if (std::max(width, height) > kMaxSide) {
    throw bad_value("", "the {} image is {}x{}, over the limit of {} pixels a side; scale it down",
                    format, width, height, kMaxSide);
  }
  if (width * height > max_pixels) {
    throw bad_value("",
                    "the {} image is {}x{}, over the limit of {} pixels; scale it down, or raise "
                    "VLLM_MAX_IMAGE_PIXELS",
                    format, width, height, max_pixels);
  }
  return {static_cast<int>(width), static_cast<int>(height)};
}

/// Reads and checks the header, then returns `use(decoder, stored size, orientation)`.
template <class Use>
auto with_decoder(std::string_view bytes, const DecodeOptions& options, Use use) {
  const Signature& format = identify(bytes);
  try {
    const std::unique_ptr<image::Decoder> decoder =
        options.tiff_directory != 0 ? image::make_tiff_page_decoder(bytes, options.tiff_directory)
                                    : format.make_decoder(bytes);
    const image::Header header = decoder->read_header();
    return use(*decoder, checked_size(header, format.name, options.max_pixels), header.orientation);
  } catch (const image::DecodeError& error) {
    throw bad_value("",
                    "the {} image ({} bytes) cannot be decoded: {}; send a whole, undamaged {} "
                    "image",
                    format.name, bytes.size(), error.what(), kImageFormats);
  } catch (const std::bad_alloc&) {
    throw bad_value("", "there is not enough memory to decode the {} image; scale it down",
                    format.name);
  }
}

}  // namespace

FileKind file_kind(std::string_view bytes) {
  const Signature* found = find_signature(bytes);
  if (found == std::end(kSignatures)) {
    return is_transport_stream(bytes) ? FileKind::kVideo : FileKind::kUnknown;
  }
  if (found->make_decoder != nullptr) return FileKind::kImage;
  return found->name.ends_with("video") ? FileKind::kVideo : FileKind::kOther;
}

Image decode_image(std::string_view bytes, const DecodeOptions& options,
                   const std::function<bool()>& cancelled) {
  return with_decoder(
      bytes, options, [&](image::Decoder& decoder, ImageSize size, image::Orientation orientation) {
        const auto colors = image::ColorConverter::make(
            options.convert_to_srgb ? decoder.color_profile() : image::ColorProfile());
        image::Canvas canvas(size, options.background, cancelled, colors.get());
        decoder.decode(canvas);
        return image::turn_upright(std::move(canvas).finish(), orientation);
      });
}

image::ColorProfile read_color_profile(std::string_view bytes) {
  try {
    return with_decoder(bytes, {}, [](image::Decoder& decoder, ImageSize, image::Orientation) {
      return decoder.color_profile();
    });
  } catch (const RequestError&) {
    return {};
  }
}

ImageCost read_image_cost(std::string_view bytes, const DecodeOptions& options) {
  return with_decoder(
      bytes, options, [](image::Decoder& decoder, ImageSize size, image::Orientation orientation) {
        constexpr uint64_t kTableBytes = 1 << 18;
        constexpr uint64_t kRowBytesPerColumn = 256;
        const uint64_t canvases = orientation.moves_pixels() ? 2 : 1;
        // lcms2 holds a profile's tables, and makes one of its own from them.
        const uint64_t icc_bytes = decoder.color_profile().icc.size();
        const uint64_t color_bytes = icc_bytes > 0 ? 8 * icc_bytes + (3 << 20) : 0;
        return ImageCost{image::upright_size(size, orientation),
                         canvases * rgb_bytes(size) + decoder.scratch_bytes(size) +
                             kRowBytesPerColumn * size.width + kTableBytes + color_bytes};
      });
}

}  // namespace foveal
