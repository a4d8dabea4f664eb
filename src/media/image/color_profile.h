#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace foveal::image {

/// A colour space by the code points of ITU-T H.273, as in PNG's cICP and HEIF's nclx.
struct Cicp {
  int primaries = 0;
  int transfer = 0;
};

/// What a file says that its samples mean. If it says nothing, they are sRGB.
struct ColorProfile {
  enum class Samples { kRgb, kGrey, kCmyk };

  Samples samples = Samples::kRgb;  // A profile for another kind of samples is passed over.
  std::string icc;
  std::optional<Cicp> cicp;  // Counts only without a usable `icc`.
};

/// Converts pixels to sRGB with lcms2, by the perceptual intent, as Pillow's ImageCms does.
class ColorConverter {
 public:
  /// Null if the profile is absent, broken, or sRGB within rounding: the pixels then stay.
  static std::unique_ptr<ColorConverter> make(const ColorProfile& profile);

  virtual ~ColorConverter() = default;

  /// Whether `convert` takes CMYK, where 255 is full ink. Otherwise it takes RGB, or grey as RGB.
  virtual bool takes_inks() const = 0;

  /// Writes `count` RGB pixels. For RGB, `to` may be `from`.
  virtual void convert(const uint8_t* from, uint8_t* to, size_t count) const = 0;
};

}  // namespace foveal::image
