#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "media/image/bytes.h"
#include "media/image/decoder.h"

// The boxes of ISO/IEC 14496-12, of which HEIF, AVIF and JP2 files consist.

namespace foveal::image {

/// Takes big-endian fields off the front of some bytes. Throws DecodeError past their end.
class BoxFields {
 public:
  explicit BoxFields(std::string_view bytes) : rest_(bytes) {}

  std::string_view rest() const { return rest_; }

  std::string_view bytes(uint64_t count) {
    if (count > rest_.size()) throw DecodeError("the file is cut off, or its header is damaged");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  /// An unsigned integer of up to eight bytes.
  uint64_t integer(uint64_t count) {
    uint64_t value = 0;
    for (const char byte : bytes(count)) value = value << 8 | static_cast<uint8_t>(byte);
    return value;
  }

  /// The version of a "full box", whose flags it skips.
  int version() { return static_cast<int>(integer(4) >> 24); }

 private:
  std::string_view rest_;
};

struct Box {
  std::string_view type;
  std::string_view content;  // As much of it as there is.
  bool is_cut_off = false;
};

/// Takes a box off the front of `bytes`. Nothing if they do not start with one.
inline std::optional<Box> take_box(std::string_view& bytes) {
  if (bytes.size() < 8) return std::nullopt;
  BoxFields fields(bytes);
  uint64_t size = fields.integer(4);
  const std::string_view type = fields.bytes(4);
  if (size == 0) size = bytes.size();
  if (size == 1 && bytes.size() >= 16) size = fields.integer(8);
  const size_t header_bytes = bytes.size() - fields.rest().size();
  if (size < header_bytes) return std::nullopt;
  const Box box{type, slice(fields.rest(), 0, size - header_bytes), size > bytes.size()};
  bytes = slice(bytes, size);
  return box;
}

/// The content of the first box of `type` in `bytes`; empty if there is none.
inline std::string_view find_box(std::string_view bytes, std::string_view type) {
  while (const std::optional<Box> box = take_box(bytes)) {
    if (box->type == type) return box->content;
  }
  return {};
}

}  // namespace foveal::image
