#pragma once

#include <algorithm>
#include <csetjmp>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <span>
#include <string_view>

#include "base/error.h"
#include "media/image/canvas.h"
#include "media/image/color_profile.h"
#include "media/image/orientation.h"

namespace foveal::image {

/// Why a file of a known format cannot be decoded. The message does not name the format, and holds
/// none of the file's bytes, which the sender of a URL may have no right to read.
class DecodeError : public Error {
 public:
  using Error::Error;
};

inline constexpr const char* kCutOff = "the file is cut off";

/// A library's printf format as a message, with "?" in the place of each value.
inline void write_without_values(std::string_view format, std::span<char> to) {
  size_t length = 0;
  for (size_t at = 0; at < format.size() && length + 1 < to.size(); ++at) {
    const bool is_value = format[at] == '%';
    to[length++] = is_value ? '?' : format[at];
    if (is_value) at = std::min(format.find_first_of("%cdefgiopsuxX", at + 1), format.size());
  }
  to[length] = '\0';
}

/// What a file claims, before any check.
struct Header {
  int64_t width = 0;
  int64_t height = 0;
  Orientation orientation;
};

/// Reads one file, whose bytes must outlive it. Every step throws DecodeError.
class Decoder {
 public:
  Decoder() = default;
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  virtual ~Decoder() = default;

  /// Takes no time or memory in proportion to the size that the file claims.
  virtual Header read_header() = 0;

  /// Call it after `read_header`. A damaged profile is returned as it is, or as none.
  virtual ColorProfile color_profile() const { return {}; }

  /// The most that `decode` holds beside the canvas and a few rows, given the header's size.
  virtual uint64_t scratch_bytes(ImageSize size) const = 0;

  /// Fills a canvas of the header's size with the pixels as they are stored.
  virtual void decode(Canvas& canvas) = 0;
};

std::unique_ptr<Decoder> make_bmp_decoder(std::string_view bytes);
std::unique_ptr<Decoder> make_gif_decoder(std::string_view bytes);
std::unique_ptr<Decoder> make_heif_decoder(std::string_view bytes);
std::unique_ptr<Decoder> make_jpeg_decoder(std::string_view bytes);
std::unique_ptr<Decoder> make_jpeg2000_decoder(std::string_view bytes);
std::unique_ptr<Decoder> make_png_decoder(std::string_view bytes);
std::unique_ptr<Decoder> make_pnm_decoder(std::string_view bytes);
std::unique_ptr<Decoder> make_tiff_decoder(std::string_view bytes);
std::unique_ptr<Decoder> make_tiff_page_decoder(std::string_view bytes, uint64_t directory);
std::unique_ptr<Decoder> make_webp_decoder(std::string_view bytes);

/// Turns the error callback of a C library, which must not return, into a DecodeError.
class ErrorTrap {
 public:
  /// `calls` is left by longjmp, so no object with a destructor may be alive inside it while it
  /// calls the library.
  template <class Calls>
  void run(Calls calls) {
    if (setjmp(jump_) != 0) throw DecodeError("{}", message_);
    calls();
  }

  /// For callbacks, during `run`.
  [[noreturn]] void fail(const char* message) {
    std::snprintf(message_, sizeof message_, "%s", message);
    std::longjmp(jump_, 1);
  }

 private:
  std::jmp_buf jump_{};
  char message_[200] = "";
};

}  // namespace foveal::image
