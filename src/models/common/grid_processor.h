#pragma once

#include <cstdint>

#include "layers/patch_embedding.h"
#include "models/common/image_settings.h"
#include "prompt/pixel_budget.h"

namespace foveal {

// What the media processors of models with a GridTowerConfig have in common.

ImageSettings read_grid_image_settings(Config settings);

/// Throws RequestError, without a field, for the image options of other families.
void refuse_all_but_pixel_bounds(const ProcessorOptions& options);

/// The budget in the `size` of a processor's `settings`, whose patches must be the tower's. The
/// pixel counts are the fallbacks of the processor's class.
PixelBudget read_pixel_budget(const Config& settings, const PatchShape& shape, int64_t min_pixels,
                              int64_t max_pixels);

/// `budget` under `min_pixels` and `max_pixels`, which only Qwen's image processor reads.
PixelBudget with_pixel_keys(const PixelBudget& budget, const Config& settings);

ProcessorConstants grid_constants(const ImageSettings& images, const PatchShape& shape);

/// One block, as yet without text, for each patch of `frames` frames of a fitted `size`. Throws
/// RequestError, without a field, past `max_rows`.
MediaPlan plan_grid(const PatchShape& shape, ImageSize size, int frames, TokenId placeholder,
                    int max_rows);

}  // namespace foveal
