#include "media/image/animation.h"

#include <webp/demux.h>

#include <memory>

#include "base/error.h"
#include "media/image/boxes.h"
#include "media/image/png_chunks.h"

namespace foveal {
namespace image {
namespace {

struct FrameCount {
  uint64_t frames = 0;  // Those that begin in the file, or that it announces.
  bool is_cut_off = false;
};

/// giflib can only skip a frame after it has set up its decompressor, so this walks the blocks.
FrameCount count_gif_frames(std::string_view file) {
  const auto byte = [&](size_t at) { return read_integer(file, at, 1, ByteOrder::kBig); };
  const auto palette_bytes = [&](size_t at) { return byte(at) & 0x80 ? 6 << (byte(at) & 7) : 0; };
  FrameCount count;
  for (size_t at = 13 + palette_bytes(10); at < file.size() && file[at] != ';';) {
    const char kind = file[at++];
    if (kind != ',' && kind != '!') continue;  // Some writers leave stray bytes between blocks.
    if (kind == ',') ++count.frames;
    at += kind == ',' ? 10 + palette_bytes(at + 8) : 1;
    while (byte(at) != 0) at += 1 + byte(at);
    count.is_cut_off = at++ >= file.size();
  }
  return count;
}

FrameCount count_png_frames(std::string_view file) {
  uint64_t announced = 0;
  uint64_t found = 0;
  for (std::string_view rest = slice(file, 8); !rest.empty();) {
    const Chunk chunk = take_png_chunk(rest);
    if (chunk.type == "acTL") announced = read_integer(chunk.data, 0, 4, ByteOrder::kBig);
    if (chunk.type == "fcTL") ++found;
    if (chunk.type == "IDAT" && announced == 0) break;
    if (chunk.type == "IEND") return {found};
  }
  return {announced, found < announced};
}

FrameCount count_webp_frames(std::string_view file) {
  const WebPData data{unsigned_data(file), file.size()};
  WebPDemuxState state = WEBP_DEMUX_PARSE_ERROR;
  const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> demuxer(
      WebPDemuxPartial(&data, &state), WebPDemuxDelete);
  if (!demuxer) return {};
  return {WebPDemuxGetI(demuxer.get(), WEBP_FF_FRAME_COUNT), state != WEBP_DEMUX_DONE};
}

/// A HEIF sequence is a track, as in MP4. The video decoder finds out whether it is whole.
FrameCount count_heif_frames(std::string_view file) {
  const std::string_view brand = slice(file, 8, 4);
  if (brand != "avis" && brand != "msf1" && brand != "hevc" && brand != "hevx") return {};
  for (const char* type : {"moov", "trak", "mdia", "minf", "stbl", "stsz"}) {
    file = find_box(file, type);
  }
  return {read_integer(file, 8, 4, ByteOrder::kBig)};
}

FrameCount count_frames(std::string_view file) {
  if (file.starts_with("GIF8")) return count_gif_frames(file);
  if (file.starts_with("\x89PNG")) return count_png_frames(file);
  if (slice(file, 8, 4) == "WEBP") return count_webp_frames(file);
  if (slice(file, 4, 4) == "ftyp") return count_heif_frames(file);
  return {};
}

}  // namespace
}  // namespace image

bool is_animation(std::string_view bytes) {
  const image::FrameCount count = image::count_frames(bytes);
  if (count.frames > 1 && count.is_cut_off) {
    throw bad_value("", "the animation ({} bytes) is cut off; send the whole file", bytes.size());
  }
  return count.frames > 1;
}

}  // namespace foveal
