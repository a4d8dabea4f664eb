#pragma once

#include <cstdint>

/// What passes between the server and `foveal-pdf`, which serves one file for as long as it runs.
///
/// Its arguments are the folders that hold fonts, and descriptor 3 holds the file. It reads an
/// Opening from descriptor 0 and writes a FileReply to descriptor 1. Then it answers each
/// PageRequest with a PageReply; if the page was drawn, [height][width][3] bytes of RGB and
/// `text_units` of UTF-16 follow.
namespace foveal::pdf_protocol {

constexpr int kFileDescriptor = 3;
constexpr uint32_t kMaxTextUnits = 1 << 16;

enum class Status : int32_t {
  kGood,
  kDamaged,
  kCutOff,
  kNeedsPassword,
  kOtherEncryption,
  kXfaForm
};

struct Opening {
  uint64_t start = 0;  // Where "%PDF-" is.
};

struct FileReply {
  Status status = Status::kGood;
  int32_t pages = 0;
};

struct PageRequest {
  int32_t index = 0;
  int32_t width = 0;  // 0 asks only for the page's size.
  int32_t height = 0;
};

struct PageReply {
  Status status = Status::kGood;
  float width_pt = 0;  // Upright, and after the crop box.
  float height_pt = 0;
  uint32_t text_units = 0;
  uint32_t lacks_cjk_font = 0;  // Not 0 once the file has asked for one that the machine lacks.
};

}  // namespace foveal::pdf_protocol
