#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>
#include <string_view>

namespace foveal::image {

/// The part of `bytes` that lies in a range, which may reach past its end.
inline std::string_view slice(std::string_view bytes, uint64_t offset,
                              uint64_t size = std::string_view::npos) {
  return offset < bytes.size() ? bytes.substr(offset, size) : std::string_view();
}

enum class ByteOrder { kLittle, kBig };

/// An unsigned integer of up to four bytes. Bytes past the end count as absent, never as a fault.
inline uint32_t read_integer(std::string_view bytes, uint64_t offset, int size, ByteOrder order) {
  const std::string_view part = slice(bytes, offset, size);
  uint32_t value = 0;
  for (size_t i = 0; i < part.size(); ++i) {
    value =
        value << 8 | static_cast<uint8_t>(part[order == ByteOrder::kBig ? i : part.size() - 1 - i]);
  }
  return value;
}

inline const uint8_t* unsigned_data(std::string_view bytes) {
  return reinterpret_cast<const uint8_t*>(bytes.data());
}

/// The sample at `index` in a row of samples of 1 to 16 bits, packed from the high bit down.
inline uint32_t packed_sample(const uint8_t* row, size_t index, int bits) {
  const size_t end = (index + 1) * bits;
  uint32_t window = 0;
  for (size_t byte = index * bits / 8; byte * 8 < end; ++byte) window = window << 8 | row[byte];
  return window >> (7 - (end - 1) % 8) & ((1U << bits) - 1);
}

/// Zeros that take no memory until they are written, so that a size that a header merely claims
/// costs nothing.
class ZeroedBytes {
 public:
  explicit ZeroedBytes(size_t size)
      : data_(static_cast<uint8_t*>(std::calloc(size, 1)), std::free) {
    if (!data_) throw std::bad_alloc();
  }

  uint8_t* data() const { return data_.get(); }

 private:
  std::unique_ptr<uint8_t, void (*)(void*)> data_;
};

}  // namespace foveal::image
