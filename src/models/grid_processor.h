#pragma once

#include <cstdint>
#include <filesystem>

#include "layers/patch_embedding.h"
#include "models/image_settings.h"
#include "prompt/pixel_budget.h"

namespace foveal {

// What the media processors of models with a GridTowerConfig have in common.

/// That of OpenAI's CLIP, which their processor classes fall back on.
inline constexpr ImageSettings::Normalization kClipNormalization{
    {0.48145466f, 0.4578275f, 0.40821073f}, {0.26862954f, 0.26130258f, 0.27577711f}};

/// The video processor's settings, or those of `images` if it has none, as in transformers. One
/// tower takes both, so it throws LoadError if the two normalize pixels differently.
Config read_video_settings(const std::filesystem::path& folder, const ImageSettings& images);

/// The budget in a processor's `settings`, whose patches must be the tower's. The pixel counts are
/// the fallbacks of the processor's class.
PixelBudget read_pixel_budget(const Config& settings, const PatchShape& shape, int64_t min_pixels,
                              int64_t max_pixels);

/// One block, as yet without text, for each patch of `frames` frames of a fitted `size`. Throws
/// RequestError, without a field, past `max_rows`.
MediaPlan plan_grid(const PatchShape& shape, ImageSize size, int frames, TokenId placeholder,
                    int max_rows);

}  // namespace foveal
