#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <vector>

#include "base/types.h"
#include "media/image/bytes.h"
#include "media/image/decoder.h"

namespace foveal::image {
namespace {

constexpr uint32_t kFileHeaderBytes = 14;
constexpr uint32_t kCoreHeaderBytes = 12;  // OS/2 1.x.
constexpr uint32_t kInfoHeaderBytes = 40;
constexpr uint32_t kHeaderSizes[] = {kCoreHeaderBytes, 16, kInfoHeaderBytes, 52, 56, 64, 108, 124};

enum class Compression : uint32_t {
  kNone = 0,
  kRle8 = 1,
  kRle4 = 2,
  kBitFields = 3,
  kAlphaBitFields = 6
};

uint32_t little(std::string_view bytes, uint64_t offset, int size) {
  return read_integer(bytes, offset, size, ByteOrder::kLittle);
}

/// One channel of a 16, 24 or 32-bit pixel. Of a field wider than 8 bits, the high ones count.
class BitField {
 public:
  BitField(uint32_t mask, uint8_t if_absent) {
    levels_[0] = if_absent;
    if (mask == 0) return;
    shift_ = std::max(std::countr_zero(mask), 24 - std::countl_zero(mask));
    largest_ = mask >> shift_;
    for (uint32_t level = 0; level <= largest_; ++level) levels_[level] = level * 255 / largest_;
  }

  uint8_t of(uint32_t pixel) const { return levels_[pixel >> shift_ & largest_]; }

 private:
  int shift_ = 0;
  uint32_t largest_ = 0;
  std::array<uint8_t, 256> levels_{};
};

/// Expands run-length data into one index a pixel. Pixels that it skips keep index 0.
void expand_runs(std::string_view data, int bits, ImageSize size, uint8_t* indices) {
  const auto take = [&data](size_t count) {
    if (count > data.size()) throw DecodeError("{}", kCutOff);
    const uint8_t* taken = unsigned_data(data);
    data.remove_prefix(count);
    return taken;
  };
  constexpr int kEndOfLine = 0, kEndOfBitmap = 1, kMove = 2;
  const auto [width, height] = size;
  int64_t x = 0;
  for (int64_t y = 0; y < height - 1 || (y == height - 1 && x < width);) {
    const uint8_t* code = take(2);
    const bool is_run = code[0] != 0;
    if (is_run || code[1] > kMove) {
      const int count = is_run ? code[0] : code[1];
      const uint8_t* samples = is_run ? code + 1 : take(2 * ceil_div(count * bits, 16));
      const int period = is_run ? 8 / bits : count;
      for (int i = 0; i < count && x < width; ++i, ++x) {
        indices[y * width + x] = packed_sample(samples, i % period, bits);
      }
    } else if (code[1] == kEndOfLine) {
      x = 0;
      ++y;
    } else if (code[1] == kEndOfBitmap) {
      return;
    } else {
      const uint8_t* move = take(2);
      x += move[0];
      y += move[1];
    }
  }
}

class BmpDecoder final : public Decoder {
 public:
  explicit BmpDecoder(std::string_view bytes) : bytes_(bytes) {}

  Header read_header() override {
    const uint32_t header_bytes = little(bytes_, kFileHeaderBytes, 4);
    if (bytes_.size() < kFileHeaderBytes + kCoreHeaderBytes) throw DecodeError("{}", kCutOff);
    if (std::ranges::count(kHeaderSizes, header_bytes) == 0) {
      throw DecodeError("its header is of no known version");
    }
    info_ = slice(bytes_, kFileHeaderBytes, header_bytes);
    if (info_.size() < header_bytes) throw DecodeError("{}", kCutOff);
    if (header_bytes == kCoreHeaderBytes) {
      bits_ = little(info_, 10, 2);
      check_encoding();
      return {little(info_, 4, 2), little(info_, 6, 2)};
    }
    bits_ = little(info_, 14, 2);
    compression_ = Compression{little(info_, 16, 4)};
    check_encoding();
    const int64_t height = static_cast<int32_t>(little(info_, 8, 4));
    top_down_ = height < 0;
    return {static_cast<int32_t>(little(info_, 4, 4)), std::abs(height)};
  }

  /// A profile may also be named by its path, which is never followed.
  ColorProfile color_profile() const override {
    if (slice(info_, 56, 4) != "DEBM") return {};
    const uint64_t offset = uint64_t{kFileHeaderBytes} + little(info_, 112, 4);
    return {.icc = std::string(slice(bytes_, offset, little(info_, 116, 4)))};
  }

  uint64_t scratch_bytes(ImageSize size) const override {
    return has_runs() ? static_cast<uint64_t>(size.width) * size.height : 0;
  }

  void decode(Canvas& canvas) override {
    const ImageSize size = canvas.size();
    const std::string_view data = slice(bytes_, pixel_offset());
    if (has_runs()) {
      const ZeroedBytes indices(static_cast<size_t>(size.width) * size.height);
      expand_runs(data, bits_, size, indices.data());
      return add_indexed(indices.data(), size.width, 8, canvas);
    }
    const size_t row_bytes = ceil_div<size_t>(static_cast<size_t>(size.width) * bits_, 8);
    const size_t stride = round_up<size_t>(row_bytes, 4);
    if (data.size() < stride * (size.height - 1) + row_bytes) throw DecodeError("{}", kCutOff);
    if (bits_ <= 8) return add_indexed(unsigned_data(data), stride, bits_, canvas);
    add_direct(unsigned_data(data), stride, canvas);
  }

 private:
  bool has_runs() const {
    return compression_ == Compression::kRle8 || compression_ == Compression::kRle4;
  }

  bool has_masks() const {
    return compression_ == Compression::kBitFields || compression_ == Compression::kAlphaBitFields;
  }

  void check_encoding() const {
    const bool indexed = bits_ == 1 || bits_ == 2 || bits_ == 4 || bits_ == 8;
    const bool direct = bits_ == 16 || bits_ == 24 || bits_ == 32;
    if ((compression_ == Compression::kNone && (indexed || direct)) || (has_masks() && direct) ||
        (compression_ == Compression::kRle8 && bits_ == 8) ||
        (compression_ == Compression::kRle4 && bits_ == 4)) {
      return;
    }
    throw DecodeError("its compression and colour depth are not supported");
  }

  size_t mask_count() const {
    return compression_ == Compression::kAlphaBitFields || info_.size() >= 56 ? 4 : 3;
  }

  size_t palette_entry_bytes() const { return info_.size() == kCoreHeaderBytes ? 3 : 4; }

  size_t palette_entries() const {
    if (bits_ > 8) return 0;
    const uint32_t stated = little(info_, 32, 4);
    return stated != 0 ? std::min(stated, 256U) : 1U << bits_;
  }

  size_t pixel_offset() const {
    const size_t stated = little(bytes_, 10, 4);
    const size_t header_end = kFileHeaderBytes + info_.size();
    if (stated > header_end) return stated;
    // Some writers leave the tables, or everything, out of the offset.
    if (has_masks())
      return std::max(header_end, kFileHeaderBytes + kInfoHeaderBytes + 4 * mask_count());
    return header_end + palette_entries() * palette_entry_bytes();
  }

  /// Red, green, blue and alpha. Without masks, the fourth byte of a pixel is padding.
  std::array<uint32_t, 4> read_masks() const {
    std::array<uint32_t, 4> masks{};
    for (size_t i = 0; has_masks() && i < mask_count(); ++i) {
      masks[i] = little(bytes_, kFileHeaderBytes + kInfoHeaderBytes + 4 * i, 4);
    }
    if (masks != std::array<uint32_t, 4>{}) return masks;
    if (bits_ == 16) return {0x7c00, 0x3e0, 0x1f, 0};
    return {0xff0000, 0xff00, 0xff, has_masks() && bits_ == 32 ? 0xff000000 : 0};
  }

  Palette read_palette() const {
    const std::string_view table = slice(bytes_, kFileHeaderBytes + info_.size());
    Palette palette{};
    for (size_t i = 0; i < palette_entries(); ++i) {
      for (int c = 0; c < 3; ++c)
        palette[i][c] = little(table, i * palette_entry_bytes() + 2 - c, 1);
    }
    return palette;
  }

  size_t stored_row(int y, const Canvas& canvas) const {
    return top_down_ ? y : canvas.size().height - 1 - y;
  }

  void add_indexed(const uint8_t* data, size_t stride, int bits, Canvas& canvas) const {
    const Palette palette = read_palette();
    std::vector<uint8_t> indices(canvas.size().width);
    for (int y = 0; y < canvas.size().height; ++y) {
      const uint8_t* row = data + stored_row(y, canvas) * stride;
      for (size_t x = 0; x < indices.size(); ++x) indices[x] = packed_sample(row, x, bits);
      canvas.add_indexed_row(indices.data(), palette);
    }
  }

  void add_direct(const uint8_t* data, size_t stride, Canvas& canvas) const {
    const std::array<uint32_t, 4> masks = read_masks();
    const BitField fields[] = {{masks[0], 0}, {masks[1], 0}, {masks[2], 0}, {masks[3], 255}};
    std::vector<uint8_t> rgba(size_t{4} * canvas.size().width);
    for (int y = 0; y < canvas.size().height; ++y) {
      const uint8_t* from = data + stored_row(y, canvas) * stride;
      for (size_t at = 0; at < rgba.size(); at += 4) {
        uint32_t pixel = 0;
        for (int shift = 0; shift < bits_; shift += 8) pixel |= uint32_t{*from++} << shift;
        for (int c = 0; c < 4; ++c) rgba[at + c] = fields[c].of(pixel);
      }
      canvas.add_row(rgba.data(), PixelFormat::kRgba);
    }
  }

  std::string_view bytes_;
  std::string_view info_;  // The second header. Fields that its version lacks read as 0.
  int bits_ = 0;
  Compression compression_ = Compression::kNone;
  bool top_down_ = false;
};

}  // namespace

std::unique_ptr<Decoder> make_bmp_decoder(std::string_view bytes) {
  return std::make_unique<BmpDecoder>(bytes);
}

}  // namespace foveal::image
