#pragma once

extern "C" {
#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libswscale/swscale.h>
}

#include <memory>
#include <new>

namespace foveal {

struct LibavDeleter {
  void operator()(AVFormatContext* format) const { avformat_close_input(&format); }
  void operator()(AVCodecContext* codec) const { avcodec_free_context(&codec); }
  void operator()(AVCodecParameters* stated) const { avcodec_parameters_free(&stated); }
  void operator()(AVPacket* packet) const { av_packet_free(&packet); }
  void operator()(AVFrame* frame) const { av_frame_free(&frame); }
  void operator()(SwsContext* scaler) const { sws_free_context(&scaler); }
  void operator()(AVIOContext* input) const {
    av_free(input->buffer);
    avio_context_free(&input);
  }
};

template <class T>
using Libav = std::unique_ptr<T, LibavDeleter>;

/// Takes over what one of libav's allocating functions returned.
template <class T>
Libav<T> own(T* object) {
  if (!object) throw std::bad_alloc();
  return Libav<T>(object);
}

}  // namespace foveal
