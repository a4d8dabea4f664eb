#include "media/video_decoder/codecs.h"

extern "C" {
#include <libavutil/cpu.h>
}

#include <algorithm>
#include <stdexcept>

namespace foveal {
namespace {

/// What phones, cameras, browsers, editors and OpenCV write, or once wrote. libav's hundreds of
/// other decoders, mostly of old games, see less scrutiny and stay out of reach.
constexpr const char* kDecoders[] = {
    "h264",    "hevc",      "vvc",       "vp8",      "vp9",        "libdav1d",   "theora",
    "mpeg4",   "msmpeg4v1", "msmpeg4v2", "msmpeg4",  "mpeg1video", "mpeg2video", "h261",
    "h263",    "flv",       "vp6",       "vp6f",     "vp6a",       "wmv1",       "wmv2",
    "wmv3",    "vc1",       "rv10",      "rv20",     "rv30",       "rv40",       "mjpeg",
    "prores",  "dnxhd",     "dvvideo",   "jpeg2000", "rawvideo",   "ffv1",       "huffyuv",
    "ffvhuff", "utvideo",   "qtrle",     "msvideo1", "cinepak",    "flashsv",    "png",
    "apng",    "gif",       "webp_anim"};

}  // namespace

const AVCodec* find_decoder(AVCodecID id) {
  for (const char* name : kDecoders) {
    const AVCodec* decoder = avcodec_find_decoder_by_name(name);
    if (decoder && decoder->id == id) return decoder;
  }
  throw std::runtime_error(std::string("its codec is ") + avcodec_get_name(id) +
                           "; encode it as H.264, HEVC, VP9 or AV1");
}

std::string decoder_whitelist() {
  std::string names;
  for (const char* name : kDecoders) names.append(names.empty() ? "" : ",").append(name);
  return names;
}

int decoding_threads() {
  constexpr int kMost = 8;  // Each thread holds a frame.
  return std::min(av_cpu_count(), kMost);
}

}  // namespace foveal
