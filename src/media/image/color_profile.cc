#include "media/image/color_profile.h"

#include <lcms2.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <utility>
#include <vector>

namespace foveal::image {
namespace {

using LcmsProfile = std::unique_ptr<void, decltype(&cmsCloseProfile)>;
using LcmsTransform = std::unique_ptr<void, decltype(&cmsDeleteTransform)>;

// Code points of H.273.
constexpr int kBt2020Primaries = 9;
constexpr int kDciP3Primaries = 11;
constexpr int kDisplayP3Primaries = 12;
constexpr int kGamma22Transfer = 4;
constexpr int kGamma28Transfer = 5;
constexpr int kLinearTransfer = 8;
constexpr int kPqTransfer = 16;
constexpr int kHlgTransfer = 18;

/// Brings HDR light, where 1 is the reference white of ITU-R BT.2408, into the range of sRGB. The
/// lower half stays, and highlights roll off.
double compress_highlights(double light) {
  return light <= 0.5 ? light : 1 - 0.5 * std::exp(1 - 2 * light);
}

/// The light of a signal from 0 to 1. Viewers show the curves of SDR video as sRGB's, and so does
/// this: phones use their code points for ordinary photos.
double light_of(double signal, int transfer) {
  switch (transfer) {
    case kGamma22Transfer:
      return std::pow(signal, 2.2);
    case kGamma28Transfer:
      return std::pow(signal, 2.8);
    case kLinearTransfer:
      return signal;
    case kPqTransfer: {
      const double root = std::pow(signal, 1 / 78.84375);
      const double ratio = std::max(root - 0.8359375, 0.0) / (18.8515625 - 18.6875 * root);
      return compress_highlights(std::pow(ratio, 1 / 0.1593017578125) * 10000 / 203);
    }
    case kHlgTransfer: {
      const double scene = signal <= 0.5
                               ? signal * signal / 3
                               : (std::exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12;
      return compress_highlights(std::pow(scene, 1.2) * 1000 / 203);
    }
    default:
      return signal <= 0.04045 ? signal / 12.92 : std::pow((signal + 0.055) / 1.055, 2.4);
  }
}

/// The primaries of SDR video count as sRGB's, for the same reason as its curves.
cmsCIExyYTRIPLE primaries_of(int code) {
  if (code == kBt2020Primaries) return {{0.708, 0.292, 1}, {0.170, 0.797, 1}, {0.131, 0.046, 1}};
  if (code == kDciP3Primaries || code == kDisplayP3Primaries) {
    return {{0.680, 0.320, 1}, {0.265, 0.690, 1}, {0.150, 0.060, 1}};
  }
  return {{0.640, 0.330, 1}, {0.300, 0.600, 1}, {0.150, 0.060, 1}};
}

LcmsProfile profile_of(Cicp cicp) {
  std::array<cmsUInt16Number, 256> table{};
  for (size_t level = 0; level < table.size(); ++level) {
    const double light = light_of(static_cast<double>(level) / 255, cicp.transfer);
    table[level] = static_cast<cmsUInt16Number>(std::lround(65535 * std::min(light, 1.0)));
  }
  const std::unique_ptr<cmsToneCurve, decltype(&cmsFreeToneCurve)> curve(
      cmsBuildTabulatedToneCurve16(nullptr, table.size(), table.data()), cmsFreeToneCurve);
  if (!curve) throw std::bad_alloc();
  const std::array<cmsToneCurve*, 3> curves = {curve.get(), curve.get(), curve.get()};
  const cmsCIExyY white =
      cicp.primaries == kDciP3Primaries ? cmsCIExyY{0.314, 0.351, 1} : cmsCIExyY{0.3127, 0.3290, 1};
  const cmsCIExyYTRIPLE primaries = primaries_of(cicp.primaries);
  return {cmsCreateRGBProfile(&white, &primaries, curves.data()), cmsCloseProfile};
}

/// For RGB and CMYK.
class TransformConverter final : public ColorConverter {
 public:
  explicit TransformConverter(LcmsTransform transform) : transform_(std::move(transform)) {}

  bool takes_inks() const override {
    return cmsGetTransformInputFormat(transform_.get()) == TYPE_CMYK_8;
  }

  void convert(const uint8_t* from, uint8_t* to, size_t count) const override {
    cmsDoTransform(transform_.get(), from, to, count);
  }

 private:
  LcmsTransform transform_;
};

class GreyConverter final : public ColorConverter {
 public:
  explicit GreyConverter(const LcmsTransform& transform) {
    for (size_t level = 0; level < colors_.size(); ++level) {
      const auto grey = static_cast<uint8_t>(level);
      cmsDoTransform(transform.get(), &grey, colors_[level].data(), 1);
    }
  }

  bool takes_inks() const override { return false; }

  void convert(const uint8_t* from, uint8_t* to, size_t count) const override {
    for (size_t i = 0; i < count; ++i) std::ranges::copy(colors_[from[3 * i]], to + 3 * i);
  }

 private:
  std::array<std::array<uint8_t, 3>, 256> colors_{};
};

/// Null if `source` is, or if lcms2 cannot convert such samples by it.
std::unique_ptr<ColorConverter> converter_from(const LcmsProfile& source,
                                               ColorProfile::Samples samples) {
  using enum ColorProfile::Samples;
  const LcmsProfile srgb(cmsCreate_sRGBProfile(), cmsCloseProfile);
  if (!source || !srgb) return nullptr;
  const bool is_grey = samples == kGrey && cmsGetColorSpace(source.get()) == cmsSigGrayData;
  const cmsUInt32Number format = samples == kCmyk ? TYPE_CMYK_8
                                 : is_grey        ? TYPE_GRAY_8
                                                  : TYPE_RGB_8;
  LcmsTransform transform(
      cmsCreateTransform(source.get(), format, srgb.get(), TYPE_RGB_8, INTENT_PERCEPTUAL, 0),
      cmsDeleteTransform);
  if (!transform) return nullptr;
  if (is_grey) return std::make_unique<GreyConverter>(transform);
  return std::make_unique<TransformConverter>(std::move(transform));
}

/// The many sRGB profiles differ in their names and last digits, so they are known by what they do.
/// Colours at the edge of the gamut are left out, since those last digits show there.
bool changes_colors(const ColorConverter& converter, ColorProfile::Samples samples) {
  constexpr int kRounding = 2;
  constexpr std::array<uint8_t, 3> kLevels = {64, 128, 192};
  std::vector<uint8_t> before;
  for (int grey = 0; grey < 256; ++grey) before.insert(before.end(), 3, grey);
  for (int i = 0; i < 27 && samples == ColorProfile::Samples::kRgb; ++i) {
    before.insert(before.end(), {kLevels[i / 9], kLevels[i / 3 % 3], kLevels[i % 3]});
  }
  std::vector<uint8_t> after(before.size());
  converter.convert(before.data(), after.data(), before.size() / 3);
  return !std::ranges::equal(before, after,
                             [](int a, int b) { return std::abs(a - b) <= kRounding; });
}

/// A profile with damaged numbers still parses. One that leaves little between white and black
/// would erase the picture.
bool keeps_contrast(const ColorConverter& converter) {
  constexpr int kLeastContrast = 3 * 64;
  constexpr std::array<uint8_t, 8> kPaperAndInk = {0, 0, 0, 0, 255, 255, 255, 255};
  constexpr std::array<uint8_t, 8> kWhiteAndBlack = {255, 255, 255};
  std::array<uint8_t, 6> rgb{};
  converter.convert((converter.takes_inks() ? kPaperAndInk : kWhiteAndBlack).data(), rgb.data(), 2);
  return rgb[0] + rgb[1] + rgb[2] - rgb[3] - rgb[4] - rgb[5] >= kLeastContrast;
}

}  // namespace

std::unique_ptr<ColorConverter> ColorConverter::make(const ColorProfile& profile) {
  std::unique_ptr<ColorConverter> converter;
  if (const std::string& icc = profile.icc; !icc.empty()) {
    converter = converter_from({cmsOpenProfileFromMem(icc.data(), icc.size()), cmsCloseProfile},
                               profile.samples);
    if (converter && !keeps_contrast(*converter)) converter = nullptr;
  }
  if (!converter && profile.cicp) {
    converter = converter_from(profile_of(*profile.cicp), profile.samples);
  }
  if (!converter || converter->takes_inks()) return converter;
  return changes_colors(*converter, profile.samples) ? std::move(converter) : nullptr;
}

}  // namespace foveal::image
