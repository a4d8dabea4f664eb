#pragma once

#include <initializer_list>
#include <string_view>

#include "checkpoint/config.h"
#include "layers/patch_embedding.h"
#include "models/common/processor_files.h"
#include "prompt/media_processor.h"

namespace foveal {

/// The default normalization of most processor classes.
inline constexpr PixelNormalization kOpenAiClipNormalization{
    {0.48145466f, 0.4578275f, 0.40821073f}, {0.26862954f, 0.26130258f, 0.27577711f}};

/// The settings of an image or video processor that all families spell alike.
struct ImageSettings {
  /// The fallbacks are those of the family's processor class. Throws LoadError if the settings
  /// leave out a step that foveal always takes.
  ImageSettings(Config settings, Resampling fallback_resampling,
                const PixelNormalization& fallback_normalization);

  /// Its normalization, and the `others` of a family.
  ProcessorConstants constants(ProcessorConstants others) const;

  Config config;  // For the keys that are particular to a family.
  Resampling resampling;
  PixelNormalization normalization;
};

/// The same for a video processor. One tower takes images and videos, so it throws LoadError if the
/// two are normalized differently.
ImageSettings read_video_settings(Config settings, const PixelNormalization& fallback,
                                  const ImageSettings& images,
                                  Resampling fallback_resampling = Resampling::kBicubic);

/// The object of lengths under `key`. Throws LoadError if it has others than the `known` ones.
Config read_size_setting(const Config& settings, const char* key,
                         std::initializer_list<std::string_view> known);

/// The parts of ProcessorOptions that concern images.
enum class ImageOption { kMinPixels, kMaxPixels, kPanAndScan, kSplitting, kPatches };

/// Throws RequestError, without a field, naming an option that is set but not `supported`.
void refuse_other_image_options(const ProcessorOptions& options,
                                std::initializer_list<ImageOption> supported);

/// Throws RequestError, without a field, unless each constant in `options` repeats one of `own`.
void require_own_constants(const ProcessorOptions& options, const ProcessorConstants& own);

}  // namespace foveal
