#include "media/image/tiff_file.h"

#include <algorithm>
#include <cstdio>
#include <new>
#include <utility>

#include "media/image/bytes.h"
#include "media/image/decoder.h"

namespace foveal::image {

TiffFile::TiffFile(std::string_view bytes, uint64_t directory)
    : bytes_(bytes), directory_(directory) {
  if (TiffDirectory(bytes, directory).tags() > TiffDirectory::kMaxTags) {
    throw DecodeError("it has over {} tags", TiffDirectory::kMaxTags);
  }
  reopen(0);
}

void TiffFile::reopen(uint64_t working_bytes) {
  if (tiff_ != nullptr) TIFFClose(std::exchange(tiff_, nullptr));
  position_ = 0;
  TIFFOpenOptions* options = TIFFOpenOptionsAlloc();
  if (options == nullptr) throw std::bad_alloc();
  TIFFOpenOptionsSetErrorHandlerExtR(options, on_error, this);
  TIFFOpenOptionsSetWarningHandlerExtR(options, on_warning, this);
  // Many tags can point at the same long array, and each is copied.
  const uint64_t directory_bytes = (uint64_t{32} << 20) + 2 * bytes_.size();
  TIFFOpenOptionsSetMaxCumulatedMemAlloc(options,
                                         static_cast<tmsize_t>(directory_bytes + working_bytes));

  const auto write = [](thandle_t, void*, tmsize_t) -> tmsize_t { return -1; };
  const auto close = [](thandle_t) { return 0; };
  const auto size = [](thandle_t handle) -> toff_t { return owner(handle).bytes_.size(); };
  const auto map = [](thandle_t handle, void** base, toff_t* mapped) {
    *base = const_cast<char*>(owner(handle).bytes_.data());
    *mapped = owner(handle).bytes_.size();
    return 1;
  };
  const auto unmap = [](thandle_t, void*, toff_t) {};
  const bool is_first = directory_ == TiffDirectory::first(bytes_);  // "h" reads no directory.
  tiff_ = TIFFClientOpenExt("TIFF", is_first ? "r" : "rh", this, on_read, write, on_seek, close,
                            size, map, unmap, options);
  TIFFOpenOptionsFree(options);
  if (tiff_ != nullptr && !is_first && !TIFFSetSubDirectory(tiff_, directory_)) {
    TIFFClose(std::exchange(tiff_, nullptr));
  }
  if (tiff_ == nullptr) fail();
  if (lost_data_) {
    TIFFClose(std::exchange(tiff_, nullptr));
    throw DecodeError("{}", kCutOff);
  }
}

TiffFile::~TiffFile() {
  if (tiff_ != nullptr) TIFFClose(tiff_);
}

void TiffFile::fail() const {
  if (error_[0] == '\0') throw DecodeError("it is damaged or cut off");
  throw DecodeError("it is damaged, cut off or of a rare kind (libtiff says {})", quote(error_));
}

void TiffFile::require_whole() const {
  if (lost_data_) throw DecodeError("part of its pixel data is missing");
}

int TiffFile::on_error(TIFF*, void* handle, const char*, const char* format, va_list) {
  write_without_values(format, owner(handle).error_);
  return 1;
}

/// libtiff only warns of a tag whose value lies past the end of the file, and goes on without it:
/// with grey in place of a palette, for one. So do its fax and JPEG codecs of data that ends early.
int TiffFile::on_warning(TIFF*, void* handle, const char*, const char* format, va_list arguments) {
  char message[200];
  std::vsnprintf(message, sizeof message, format, arguments);
  for (const std::string_view start :
       {"IO error", "Premature EOF", "Premature end of JPEG", "Corrupt JPEG data: premature end"}) {
    if (std::string_view(message).starts_with(start)) owner(handle).lost_data_ = true;
  }
  return 1;
}

tmsize_t TiffFile::on_read(thandle_t handle, void* to, tmsize_t size) {
  TiffFile& self = owner(handle);
  const std::string_view part = slice(self.bytes_, self.position_, size);
  std::ranges::copy(part, static_cast<char*>(to));
  self.position_ += part.size();
  return static_cast<tmsize_t>(part.size());
}

toff_t TiffFile::on_seek(thandle_t handle, toff_t offset, int whence) {
  TiffFile& self = owner(handle);
  if (whence == SEEK_CUR) offset += self.position_;
  if (whence == SEEK_END) offset += self.bytes_.size();
  return self.position_ = offset;
}

}  // namespace foveal::image
