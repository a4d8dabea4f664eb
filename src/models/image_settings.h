#pragma once

#include <filesystem>
#include <initializer_list>

#include "checkpoint/config.h"
#include "layers/patch_embedding.h"
#include "prompt/media_processor.h"

namespace foveal {

/// What a checkpoint says of its image processor, as far as all families say it alike.
struct ImageSettings {
  /// The fallbacks are those of the family's processor class. Throws LoadError if the folder has no
  /// settings, or if they leave out a step that foveal always takes.
  ImageSettings(const std::filesystem::path& folder, Resampling fallback_resampling,
                const PixelNormalization& fallback_normalization);

  Config config;  // For the keys that are particular to a family.
  Resampling resampling;
  PixelNormalization normalization;
};

/// The parts of ProcessorOptions that concern pictures.
enum class ImageOption { kMinPixels, kMaxPixels, kPanAndScan, kSplitting };

/// Throws RequestError, without a field, naming an option that is set but not `supported`.
void refuse_other_image_options(const ProcessorOptions& options,
                                std::initializer_list<ImageOption> supported);

}  // namespace foveal
