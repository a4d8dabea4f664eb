// Netpbm's PBM, PGM and PPM, with samples as text (P1 to P3) or as bytes (P4 to P6).

#include <algorithm>
#include <charconv>
#include <cmath>
#include <vector>

#include "base/types.h"
#include "media/image/bytes.h"
#include "media/image/decoder.h"

namespace foveal::image {
namespace {

class PnmDecoder final : public Decoder {
 public:
  explicit PnmDecoder(std::string_view bytes) : kind_(bytes.at(1)), unread_(bytes.substr(2)) {}

  Header read_header() override {
    const uint32_t width = take_number();
    const uint32_t height = take_number();
    white_ = is_bitmap() ? 1 : take_number();
    if (white_ == 0 || white_ > UINT16_MAX) throw DecodeError("its largest level is out of range");
    if (is_binary()) unread_ = slice(unread_, 1);  // One space ends the header.
    return {width, height};
  }

  uint64_t scratch_bytes(ImageSize /*size*/) const override { return white_; }

  void decode(Canvas& canvas) override {
    std::vector<uint8_t> levels(white_ + 1);
    for (uint32_t level = 0; level <= white_; ++level) {
      const double share = static_cast<double>(level) / white_;
      levels[level] = static_cast<uint8_t>(std::nearbyint((is_bitmap() ? 1 - share : share) * 255));
    }
    const bool is_rgb = kind_ == '3' || kind_ == '6';
    const int bits = is_bitmap() ? 1 : white_ > UINT8_MAX ? 16 : 8;
    std::vector<uint8_t> row(size_t{is_rgb ? 3U : 1U} * canvas.size().width);
    for (int y = 0; y < canvas.size().height; ++y) {
      const uint8_t* stored = is_binary() ? take(ceil_div<size_t>(row.size() * bits, 8)) : nullptr;
      for (size_t i = 0; i < row.size(); ++i) {
        const uint32_t level = !stored     ? take_number(is_bitmap() ? 1 : unread_.npos)
                               : bits == 8 ? stored[i]
                                           : packed_sample(stored, i, bits);
        row[i] = levels[std::min(level, white_)];
      }
      canvas.add_row(row.data(), is_rgb ? PixelFormat::kRgb : PixelFormat::kGrey);
    }
  }

 private:
  bool is_bitmap() const { return kind_ == '1' || kind_ == '4'; }
  bool is_binary() const { return kind_ >= '4'; }

  const uint8_t* take(size_t count) {
    if (count > unread_.size()) throw DecodeError("{}", kCutOff);
    const uint8_t* taken = unsigned_data(unread_);
    unread_.remove_prefix(count);
    return taken;
  }

  /// Skips spaces and comments first. A bitmap's digits need no spaces between them.
  uint32_t take_number(size_t most_digits = std::string_view::npos) {
    for (;;) {
      unread_ = slice(unread_, unread_.find_first_not_of(" \t\n\v\f\r"));
      if (!unread_.starts_with('#')) break;
      unread_ = slice(unread_, unread_.find_first_of("\n\r"));
    }
    if (unread_.empty()) throw DecodeError("{}", kCutOff);
    const char* start = &unread_.front();
    uint32_t number = 0;
    const auto [end, error] =
        std::from_chars(start, start + std::min(most_digits, unread_.size()), number);
    if (error != std::errc()) throw DecodeError("it has something else where a number belongs");
    unread_.remove_prefix(end - start);
    return number;
  }

  char kind_;
  std::string_view unread_;
  uint32_t white_ = 0;
};

}  // namespace

std::unique_ptr<Decoder> make_pnm_decoder(std::string_view bytes) {
  return std::make_unique<PnmDecoder>(bytes);
}

}  // namespace foveal::image
