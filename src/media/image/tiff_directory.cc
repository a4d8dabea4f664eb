#include "media/image/tiff_directory.h"

#include <tiffio.h>

#include <algorithm>

#include "media/image/bytes.h"

namespace foveal::image {
namespace {

/// An unsigned integer of up to eight bytes, in the file's byte order; 0 past its end.
uint64_t read_tiff_number(std::string_view file, uint64_t offset, int size) {
  const std::string_view bytes = slice(file, offset, size);
  if (std::ssize(bytes) < size) return 0;
  const ByteOrder order = file.starts_with('I') ? ByteOrder::kLittle : ByteOrder::kBig;
  const uint64_t first = read_integer(bytes, 0, 4, order);
  if (size <= 4) return first;
  const uint64_t second = read_integer(bytes, 4, 4, order);
  return order == ByteOrder::kBig ? first << 32 | second : second << 32 | first;
}

int tiff_word_bytes(std::string_view file) {
  return read_tiff_number(file, 2, 2) == TIFF_VERSION_BIG ? 8 : 4;
}

int tiff_value_bytes(uint64_t type) {
  if (type == TIFF_SHORT) return 2;
  if (type == TIFF_LONG) return 4;
  return type == TIFF_LONG8 || type == TIFF_RATIONAL ? 8 : 1;
}

}  // namespace

bool is_tiff(std::string_view bytes) {
  const uint64_t version = read_tiff_number(bytes, 2, 2);
  return (bytes.starts_with("II") || bytes.starts_with("MM")) &&
         (version == TIFF_VERSION_CLASSIC || version == TIFF_VERSION_BIG);
}

uint64_t TiffDirectory::first(std::string_view file) {
  return read_tiff_number(file, tiff_word_bytes(file), tiff_word_bytes(file));
}

TiffDirectory::TiffDirectory(std::string_view file, uint64_t offset)
    : file_(file), word_bytes_(tiff_word_bytes(file)) {
  const int count_bytes = word_bytes_ == 8 ? 8 : 2;
  tags_ = read_tiff_number(file, offset, count_bytes);
  entries_offset_ = std::min<uint64_t>(offset, file.size()) + count_bytes;
}

bool TiffDirectory::is_sound() const {
  return tags_ >= 1 && tags_ <= kMaxTags && entry_offset(tags_) <= file_.size();
}

uint64_t TiffDirectory::next() const {
  return is_sound() ? read_tiff_number(file_, entry_offset(tags_), word_bytes_) : 0;
}

std::optional<uint64_t> TiffDirectory::integer(uint16_t tag) const {
  const std::optional<Value> value = find(tag);
  if (!value || value->type == TIFF_RATIONAL) return std::nullopt;
  return read_tiff_number(file_, value->offset, tiff_value_bytes(value->type));
}

std::optional<double> TiffDirectory::rational(uint16_t tag) const {
  const std::optional<Value> value = find(tag);
  if (!value || value->type != TIFF_RATIONAL || value->offset > file_.size()) return std::nullopt;
  const uint64_t divisor = read_tiff_number(file_, value->offset + 4, 4);
  if (divisor == 0) return std::nullopt;
  return static_cast<double>(read_tiff_number(file_, value->offset, 4)) /
         static_cast<double>(divisor);
}

// An entry is a tag and a type of two bytes each, a count, and the values or else their offset.
std::optional<TiffDirectory::Value> TiffDirectory::find(uint16_t tag) const {
  for (uint64_t i = 0; i < std::min(tags_, kMaxTags); ++i) {
    const uint64_t entry = entry_offset(i);
    if (read_tiff_number(file_, entry, 2) != tag) continue;
    const uint64_t type = read_tiff_number(file_, entry + 2, 2);
    const uint64_t count = read_tiff_number(file_, entry + 4, word_bytes_);
    const uint64_t place = entry + 4 + word_bytes_;
    const bool is_inline = count <= static_cast<uint64_t>(word_bytes_ / tiff_value_bytes(type));
    return Value{type, is_inline ? place : read_tiff_number(file_, place, word_bytes_)};
  }
  return std::nullopt;
}

uint64_t TiffDirectory::entry_offset(uint64_t index) const {
  return entries_offset_ + index * (4 + 2 * word_bytes_);
}

}  // namespace foveal::image
