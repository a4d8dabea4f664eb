#include <webp/decode.h>
#include <webp/demux.h>

#include "media/image/bytes.h"
#include "media/image/decoder.h"

namespace foveal::image {
namespace {

class WebpDecoder final : public Decoder {
 public:
  explicit WebpDecoder(std::string_view bytes) : file_{unsigned_data(bytes), bytes.size()} {}

  ~WebpDecoder() override { WebPDemuxDelete(demuxer_); }

  Header read_header() override {
    WebPDemuxState state = WEBP_DEMUX_PARSE_ERROR;
    demuxer_ = WebPDemuxPartial(&file_, &state);
    if (state == WEBP_DEMUX_PARSING_HEADER || state == WEBP_DEMUX_PARSED_HEADER) {
      throw DecodeError("{}", kCutOff);
    }
    if (demuxer_ == nullptr ||
        WebPGetFeatures(file_.bytes, file_.size, &features_) != VP8_STATUS_OK) {
      throw DecodeError("its chunks are damaged");
    }
    return {WebPDemuxGetI(demuxer_, WEBP_FF_CANVAS_WIDTH),
            WebPDemuxGetI(demuxer_, WEBP_FF_CANVAS_HEIGHT),
            read_orientation(chunk("EXIF"), chunk("XMP "))};
  }

  ColorProfile color_profile() const override { return {.icc = std::string(chunk("ICCP"))}; }

  /// libwebp holds a lossless image whole, at 4 bytes a pixel and up to 1 for its transforms, and
  /// a lossy one's alpha is such an image beside a plane of its own.
  uint64_t scratch_bytes(ImageSize size) const override {
    constexpr int kLossy = 1;
    const uint64_t each = features_.has_alpha ? 4 + 5 + 1 : features_.format == kLossy ? 0 : 5;
    return each * size.width * size.height;
  }

  void decode(Canvas& canvas) override {
    const auto [width, height] = canvas.size();
    if (!features_.has_alpha) {
      return draw_first_frame(canvas.add_rgb_rows(height), canvas.size(), 3);
    }
    const size_t stride = size_t{4} * width;
    const ZeroedBytes rgba(stride * height);
    draw_first_frame(rgba.data(), canvas.size(), 4);
    for (int y = 0; y < height; ++y) canvas.add_row(rgba.data() + y * stride, PixelFormat::kRgba);
  }

 private:
  std::string_view chunk(const char* name) const {
    WebPChunkIterator found;
    if (!WebPDemuxGetChunk(demuxer_, name, 1, &found)) return {};
    const WebPData data = found.chunk;
    WebPDemuxReleaseChunkIterator(&found);
    return {reinterpret_cast<const char*>(data.bytes), data.size};
  }

  /// The first frame of an animation may cover only part of the image.
  void draw_first_frame(uint8_t* pixels, ImageSize size, int channels) const {
    WebPIterator frame;
    if (!WebPDemuxGetFrame(demuxer_, 1, &frame)) throw DecodeError("it has no frame");
    const WebPData data = frame.fragment;
    const int stride = channels * size.width;
    const size_t total = static_cast<size_t>(stride) * size.height;
    const size_t start = static_cast<size_t>(stride) * frame.y_offset + channels * frame.x_offset;
    WebPDemuxReleaseIterator(&frame);
    const auto decode_into = channels == 4 ? WebPDecodeRGBAInto : WebPDecodeRGBInto;
    if (start >= total ||
        decode_into(data.bytes, data.size, pixels + start, total - start, stride) == nullptr) {
      throw DecodeError("its pixel data is damaged");
    }
  }

  WebPData file_;
  WebPDemuxer* demuxer_ = nullptr;
  WebPBitstreamFeatures features_{};
};

}  // namespace

std::unique_ptr<Decoder> make_webp_decoder(std::string_view bytes) {
  return std::make_unique<WebpDecoder>(bytes);
}

}  // namespace foveal::image
