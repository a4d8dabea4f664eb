#include "media/video_decoder/tiles.h"

#include <algorithm>
#include <climits>
#include <cstring>
#include <optional>
#include <stdexcept>
#include <string>

#include "media/image/tile_protocol.h"
#include "media/video_decoder/codecs.h"
#include "media/video_decoder/pipes.h"
#include "media/video_decoder/rgb_converter.h"

namespace foveal {
namespace {

using tile_protocol::Tile;

[[noreturn]] void refuse_tile() {
  throw std::runtime_error("its pixel data is damaged; send a whole, undamaged file");
}

void append_extent(const tile_protocol::Extent& extent, std::string& to) {
  const size_t start = to.size();
  if (start + extent.bytes > INT_MAX / 2) refuse_tile();
  to.resize(start + extent.bytes);
  const ssize_t got = pread(kFileDescriptor, to.data() + start, extent.bytes, extent.offset);
  if (got != static_cast<ssize_t>(extent.bytes)) refuse_tile();
}

AVCodecID codec_of(const Tile& tile) {
  if (tile.codec == tile_protocol::Codec::kHevc) return AV_CODEC_ID_HEVC;
  return tile.codec == tile_protocol::Codec::kAv1 ? AV_CODEC_ID_AV1 : AV_CODEC_ID_JPEG2000;
}

Libav<AVCodecContext> open_tile_codec(const Tile& tile) {
  std::string config;
  append_extent(tile.config, config);
  const AVCodec* decoder = find_decoder(codec_of(tile));
  Libav<AVCodecContext> codec = own(avcodec_alloc_context3(decoder));
  codec->extradata =
      static_cast<uint8_t*>(av_mallocz(config.size() + AV_INPUT_BUFFER_PADDING_SIZE));
  if (!codec->extradata) throw std::bad_alloc();
  codec->extradata_size =
      static_cast<int>(config.copy(reinterpret_cast<char*>(codec->extradata), config.size()));
  codec->thread_count = decoding_threads();
  codec->thread_type = FF_THREAD_SLICE;
  codec->flags |= AV_CODEC_FLAG_LOW_DELAY;
  codec->err_recognition = AV_EF_EXPLODE;
  constexpr int64_t kPadding = 256;  // Coded sizes are whole blocks, and libav pads them further.
  codec->max_pixels =
      std::min<int64_t>((tile.width + kPadding) * (tile.height + kPadding), INT_MAX);
  if (avcodec_open2(codec.get(), decoder, nullptr) < 0) refuse_tile();
  return codec;
}

/// Reads the tile's extents from the request.
Libav<AVFrame> decode_tile(const Tile& tile) {
  std::string data;
  for (int64_t i = 0; i < tile.extents; ++i) append_extent(receive<tile_protocol::Extent>(), data);
  const Libav<AVPacket> packet = own(av_packet_alloc());
  if (av_new_packet(packet.get(), static_cast<int>(data.size())) < 0) throw std::bad_alloc();
  std::memcpy(packet->data, data.data(), data.size());

  const Libav<AVCodecContext> codec = open_tile_codec(tile);
  Libav<AVFrame> frame = own(av_frame_alloc());
  if (avcodec_send_packet(codec.get(), packet.get()) < 0) refuse_tile();
  avcodec_send_packet(codec.get(), nullptr);
  if (avcodec_receive_frame(codec.get(), frame.get()) < 0 || frame->decode_error_flags != 0 ||
      frame->width < tile.width || frame->height < tile.height) {
    refuse_tile();
  }
  return frame;
}

/// The file's own description of the samples wins over the codec's.
void describe_samples(const Tile& tile, AVFrame& frame) {
  if (tile.full_range != tile_protocol::kAsCoded) {
    frame.color_range = tile.full_range != 0 ? AVCOL_RANGE_JPEG : AVCOL_RANGE_MPEG;
  }
  if (tile.matrix > AVCOL_SPC_RGB && tile.matrix != AVCOL_SPC_UNSPECIFIED) {
    frame.colorspace = static_cast<AVColorSpace>(tile.matrix);
  }
  if (tile.luma_only != 0) keep_only_luma(frame);
}

}  // namespace

void decode_tiles() {
  std::optional<StillConverter> converter;
  for (auto count = receive<int64_t>(); count > 0; --count) {
    const auto tile = receive<Tile>();
    const Libav<AVFrame> frame = decode_tile(tile);
    describe_samples(tile, *frame);
    if (!converter)
      converter.emplace(tile.codec == tile_protocol::Codec::kAv1 ? SWS_BILINEAR : SWS_POINT);
    const Libav<AVFrame> rgba = converter->to_rgba(*frame);
    for (ptrdiff_t y = 0; y < tile.height; ++y) {
      reply(rgba->data[0] + y * rgba->linesize[0], size_t{4} * tile.width);
    }
  }
}

}  // namespace foveal
