#include <algorithm>
#include <array>
#include <cstdio>
#include <vector>

// These need <cstdio> first, and this order.
#include <jpeglib.h>

#include <jerror.h>

#include "media/image/bytes.h"
#include "media/image/decoder.h"

namespace foveal::image {
namespace {

using namespace std::string_view_literals;

// Each scan of a progressive JPEG costs a pass over the whole image, yet may take only a dozen
// bytes of the file. Encoders write about ten scans.
constexpr int kMaxScans = 100;

/// A download that broke off may leave zeros in the place of the rest, and zeros decode as pixels.
std::string_view without_zero_fill(std::string_view bytes) {
  constexpr size_t kShortestFill = 16;
  const size_t content = bytes.find_last_not_of('\0') + 1;
  return bytes.size() - content < kShortestFill ? bytes : bytes.substr(0, content);
}

class JpegDecoder final : public Decoder {
 public:
  explicit JpegDecoder(std::string_view bytes) : bytes_(without_zero_fill(bytes)) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = on_error;
    errors_.emit_message = on_message;
    progress_.progress_monitor = on_progress;
  }

  ~JpegDecoder() override { jpeg_destroy_decompress(&jpeg_); }

  Header read_header() override {
    trap_.run([&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_.progress = &progress_;
      jpeg_mem_src(&jpeg_, unsigned_data(bytes_), bytes_.size());
      jpeg_set_marker_processor(&jpeg_, JPEG_APP0 + 1, on_metadata);
      jpeg_set_marker_processor(&jpeg_, JPEG_APP0 + 2, on_metadata);
      jpeg_read_header(&jpeg_, TRUE);
      has_many_scans_ = jpeg_has_multiple_scans(&jpeg_);
      end_marker_is_optional_ = !has_many_scans_ && !jpeg_.arith_code;
    });
    return {jpeg_.image_width, jpeg_.image_height, read_orientation(exif_, xmp_)};
  }

  ColorProfile color_profile() const override {
    using enum ColorProfile::Samples;
    const int components = jpeg_.num_components;
    ColorProfile profile{.samples = components == 4 ? kCmyk : components == 1 ? kGrey : kRgb};
    for (const std::string_view part : icc_parts_) profile.icc += part;
    return profile;
  }

  /// With several scans, libjpeg keeps a 16-bit coefficient for every sample of the image.
  uint64_t scratch_bytes(ImageSize /*size*/) const override {
    uint64_t blocks = 0;
    for (int i = 0; has_many_scans_ && i < jpeg_.num_components; ++i) {
      const jpeg_component_info& component = jpeg_.comp_info[i];
      blocks += uint64_t{component.width_in_blocks + MAX_SAMP_FACTOR} *
                (component.height_in_blocks + MAX_SAMP_FACTOR);
    }
    return blocks * sizeof(JBLOCK);
  }

  void decode(Canvas& canvas) override {
    canvas_ = &canvas;
    const bool inks = jpeg_.num_components == 4;
    jpeg_.out_color_space = inks ? JCS_CMYK : JCS_RGB;
    trap_.run([&] { jpeg_start_decompress(&jpeg_); });
    if (inks) {
      read_cmyk(canvas);
    } else {
      read_rgb(canvas);
    }
  }

 private:
  static JpegDecoder& owner(void* client_data) { return *static_cast<JpegDecoder*>(client_data); }

  [[noreturn]] static void on_error(j_common_ptr jpeg) {
    char message[JMSG_LENGTH_MAX];
    write_without_values(jpeg->err->jpeg_message_table[jpeg->err->msg_code], message);
    JpegDecoder& self = owner(jpeg->client_data);
    self.trap_.fail(self.past_end_ ? kCutOff : message);
  }

  /// libjpeg only warns when it makes pixels up. Its other warnings leave the image whole.
  static void on_message(j_common_ptr jpeg, int /*level*/) {
    JpegDecoder& self = owner(jpeg->client_data);
    const int code = jpeg->err->msg_code;
    if (code == JWRN_JPEG_EOF) {
      self.past_end_ = true;
      if (!self.end_marker_is_optional_) on_error(jpeg);
    }
    if (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_ARITH_BAD_CODE ||
        code == JWRN_MUST_RESYNC) {
      on_error(jpeg);
    }
  }

  static void on_progress(j_common_ptr jpeg) {
    JpegDecoder& self = owner(jpeg->client_data);
    if (self.jpeg_.input_scan_number > kMaxScans) self.trap_.fail("it has too many scans");
    if (self.canvas_ != nullptr && self.canvas_->cancelled()) self.trap_.fail("it was cancelled");
  }

  static boolean on_metadata(j_decompress_ptr jpeg) {
    constexpr std::string_view kXmp = "http://ns.adobe.com/xap/1.0/\0"sv;
    constexpr std::string_view kIcc =
        "ICC_PROFILE\0"sv;  // Then the part's number, and their count.
    JpegDecoder& self = owner(jpeg->client_data);
    const std::string_view rest(reinterpret_cast<const char*>(jpeg->src->next_input_byte),
                                jpeg->src->bytes_in_buffer);
    const uint32_t length = std::max(read_integer(rest, 0, 2, ByteOrder::kBig), 2U);
    if (length > rest.size()) self.trap_.fail(kCutOff);
    const std::string_view segment = rest.substr(2, length - 2);
    if (jpeg->unread_marker == JPEG_APP0 + 1) {
      if (self.exif_.empty() && segment.starts_with("Exif\0\0"sv)) self.exif_ = segment;
      if (segment.starts_with(kXmp)) self.xmp_ = segment;
    } else if (segment.starts_with(kIcc)) {
      self.icc_parts_[read_integer(segment, kIcc.size(), 1, ByteOrder::kBig)] =
          slice(segment, kIcc.size() + 2);
    }
    jpeg->src->skip_input_data(jpeg, length);
    return TRUE;
  }

  void read_rows(JSAMPROW* rows, int count) {
    trap_.run([&] {
      for (int done = 0; done < count;)
        done += jpeg_read_scanlines(&jpeg_, rows + done, count - done);
    });
  }

  void read_rgb(Canvas& canvas) {
    constexpr int kBandRows = 16;
    JSAMPROW rows[kBandRows];
    for (int top = 0; top < canvas.size().height; top += kBandRows) {
      const int count = std::min(kBandRows, canvas.size().height - top);
      for (int i = 0; i < count; ++i) rows[i] = canvas.add_rgb_rows(1);
      read_rows(rows, count);
    }
  }

  void read_cmyk(Canvas& canvas) {
    std::vector<uint8_t> inks(size_t{4} * canvas.size().width);
    JSAMPROW row = inks.data();
    for (int y = 0; y < canvas.size().height; ++y) {
      read_rows(&row, 1);
      // Adobe stores inks inverted, and other writers follow.
      for (uint8_t& ink : inks) ink = 255 - ink;
      canvas.add_row(inks.data(), PixelFormat::kCmyk);
    }
  }

  std::string_view bytes_;
  std::string_view exif_;
  std::string_view xmp_;
  std::array<std::string_view, 256> icc_parts_;
  const Canvas* canvas_ = nullptr;
  bool has_many_scans_ = false;
  // In a single Huffman scan, missing pixels draw a warning of their own.
  bool end_marker_is_optional_ = false;
  bool past_end_ = false;
  ErrorTrap trap_;
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  jpeg_decompress_struct jpeg_{};
};

}  // namespace

std::unique_ptr<Decoder> make_jpeg_decoder(std::string_view bytes) {
  return std::make_unique<JpegDecoder>(bytes);
}

}  // namespace foveal::image
