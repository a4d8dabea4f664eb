#pragma once

#include <filesystem>
#include <memory>

#include "models/image_settings.h"
#include "models/qwen3_vl/vision.h"
#include "prompt/media_processor.h"
#include "prompt/pixel_budget.h"

namespace foveal {

/// The image processor's settings in a checkpoint folder, checked against the tower's.
struct Qwen3VlImageConfig {
  Qwen3VlImageConfig(const std::filesystem::path& folder, const Qwen3VlVisionConfig& vision);

  ImageSettings settings;
  PixelBudget budget;
  PixelNormalization normalization;
};

std::unique_ptr<MediaProcessor> make_qwen3_vl_processor(const Config& config,
                                                        const std::filesystem::path& folder,
                                                        const Qwen3VlVisionConfig& vision,
                                                        const ProcessorOptions& options,
                                                        int max_rows);

}  // namespace foveal
