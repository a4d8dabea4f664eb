#pragma once

#include <tiffio.h>

#include <cstdarg>
#include <cstdint>
#include <string_view>

#include "media/image/tiff_directory.h"

namespace foveal::image {

/// A libtiff handle on bytes in memory. It keeps the library's errors and prints nothing.
class TiffFile {
 public:
  /// Reads the directory at this offset. Throws DecodeError.
  TiffFile(std::string_view bytes, uint64_t directory);
  TiffFile(const TiffFile&) = delete;
  TiffFile& operator=(const TiffFile&) = delete;
  ~TiffFile();

  /// Starts over, allowing libtiff so many bytes beside those for the directory.
  void reopen(uint64_t working_bytes);

  TIFF* get() const { return tiff_; }
  std::string_view bytes() const { return bytes_; }
  TiffDirectory directory() const { return {bytes_, directory_}; }

  /// A tag of one value, whose type `T` must be the one that libtiff gives it.
  template <class T>
  T field(uint32_t tag, T if_absent) const {
    TIFFGetField(tiff_, tag, &if_absent);
    return if_absent;
  }

  /// Throws DecodeError with what libtiff reported last.
  [[noreturn]] void fail() const;

  /// Throws DecodeError if libtiff has run out of data and gone on without it.
  void require_whole() const;

 private:
  static TiffFile& owner(void* handle) { return *static_cast<TiffFile*>(handle); }
  static int on_error(TIFF*, void* handle, const char*, const char* format, va_list);
  static int on_warning(TIFF*, void* handle, const char*, const char* format, va_list arguments);
  static tmsize_t on_read(thandle_t handle, void* to, tmsize_t size);
  static toff_t on_seek(thandle_t handle, toff_t offset, int whence);

  std::string_view bytes_;
  uint64_t directory_;
  uint64_t position_ = 0;
  bool lost_data_ = false;
  char error_[200] = "";
  TIFF* tiff_ = nullptr;
};

}  // namespace foveal::image
