#include <gif_lib.h>

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "media/image/bytes.h"
#include "media/image/decoder.h"

namespace foveal::image {
namespace {

struct Pass {
  int first_row;
  int step;
};

constexpr Pass kSequential[] = {{0, 1}};
constexpr Pass kInterlaced[] = {{0, 8}, {4, 8}, {2, 4}, {1, 2}};

class GifDecoder final : public Decoder {
 public:
  explicit GifDecoder(std::string_view bytes) : unread_(bytes) {}

  ~GifDecoder() override {
    if (gif_ != nullptr) DGifCloseFile(gif_, nullptr);
  }

  Header read_header() override {
    int error = 0;
    gif_ = DGifOpen(this, on_read, &error);
    if (gif_ == nullptr) fail(error);
    find_first_frame();
    check(DGifGetImageDesc(gif_));
    const GifImageDesc& frame = gif_->Image;
    if (frame.Width <= 0 || frame.Height <= 0) throw DecodeError("its first frame is empty");
    // A frame that overhangs the screen enlarges it.
    return {std::max(gif_->SWidth, frame.Left + frame.Width),
            std::max(gif_->SHeight, frame.Top + frame.Height)};
  }

  ColorProfile color_profile() const override { return {.icc = icc_}; }

  uint64_t scratch_bytes(ImageSize size) const override {
    return static_cast<uint64_t>(size.width) * size.height;
  }

  void decode(Canvas& canvas) override {
    const GifImageDesc& frame = gif_->Image;
    const size_t stride = frame.Width;
    const ZeroedBytes indices(stride * frame.Height);
    for (const Pass pass : frame.Interlace ? std::span<const Pass>(kInterlaced) : kSequential) {
      for (int y = pass.first_row; y < frame.Height; y += pass.step) {
        check(DGifGetLine(gif_, indices.data() + y * stride, frame.Width));
      }
    }

    const Palette palette = make_palette();
    std::vector<uint8_t> rgba(size_t{4} * canvas.size().width);
    const std::vector<uint8_t> margin(canvas.size().width, transparent_index_.value_or(0));
    std::vector<uint8_t> row = margin;
    for (int y = -frame.Top; y < canvas.size().height - frame.Top; ++y) {
      const bool in_frame = y >= 0 && y < frame.Height;
      if (in_frame) std::copy_n(indices.data() + y * stride, stride, row.begin() + frame.Left);
      uint8_t* to = rgba.data();
      for (const uint8_t index : in_frame ? row : margin) {
        to = std::ranges::copy(palette[index], to).out;
        *to++ = index == transparent_index_ ? 0 : 255;
      }
      canvas.add_row(rgba.data(), PixelFormat::kRgba);
    }
  }

 private:
  static int on_read(GifFileType* gif, GifByteType* to, int size) {
    GifDecoder& self = *static_cast<GifDecoder*>(gif->UserData);
    const std::string_view part = slice(self.unread_, 0, size);
    std::copy_n(unsigned_data(part), part.size(), to);
    self.unread_.remove_prefix(part.size());
    return static_cast<int>(part.size());
  }

  [[noreturn]] void fail(int error) const {
    const char* message = unread_.empty() ? kCutOff : GifErrorString(error);
    throw DecodeError("{}", message != nullptr ? message : "its blocks are damaged");
  }

  void check(int result) const {
    if (result == GIF_ERROR) fail(gif_->Error);
  }

  void find_first_frame() {
    for (;;) {
      GifRecordType record = UNDEFINED_RECORD_TYPE;
      // Some writers leave stray bytes between blocks.
      if (DGifGetRecordType(gif_, &record) == GIF_ERROR && gif_->Error != D_GIF_ERR_WRONG_RECORD) {
        fail(gif_->Error);
      }
      if (record == IMAGE_DESC_RECORD_TYPE) return;
      if (record == TERMINATE_RECORD_TYPE) throw DecodeError("it has no frame");
      if (record == EXTENSION_RECORD_TYPE) read_extension();
    }
  }

  void read_extension() {
    int kind = 0;
    GifByteType* block = nullptr;  // Its length comes first.
    check(DGifGetExtension(gif_, &kind, &block));
    if (kind == GRAPHICS_EXT_FUNC_CODE && block != nullptr && block[0] >= 4 &&
        (block[1] & 1) != 0) {
      transparent_index_ = block[4];
    }
    const auto content = [&] {
      return std::string_view(reinterpret_cast<const char*>(block + 1), block[0]);
    };
    const bool is_profile =
        kind == APPLICATION_EXT_FUNC_CODE && block != nullptr && content() == "ICCRGBG1012";
    while (block != nullptr) {
      check(DGifGetExtensionNext(gif_, &block));
      if (is_profile && block != nullptr) icc_ += content();
    }
  }

  Palette make_palette() const {
    const ColorMapObject* map =
        gif_->Image.ColorMap != nullptr ? gif_->Image.ColorMap : gif_->SColorMap;
    Palette palette{};
    for (int i = 0; i < (map != nullptr ? map->ColorCount : 256); ++i) {
      const auto grey = static_cast<uint8_t>(i);
      const GifColorType color = map != nullptr ? map->Colors[i] : GifColorType{grey, grey, grey};
      palette[i] = {color.Red, color.Green, color.Blue};
    }
    return palette;
  }

  std::string_view unread_;
  GifFileType* gif_ = nullptr;
  std::optional<uint8_t> transparent_index_;
  std::string icc_;
};

}  // namespace

std::unique_ptr<Decoder> make_gif_decoder(std::string_view bytes) {
  return std::make_unique<GifDecoder>(bytes);
}

}  // namespace foveal::image
