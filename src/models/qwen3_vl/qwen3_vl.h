#pragma once

#include <vector>

#include "models/common/decoder_config.h"
#include "models/family.h"

namespace foveal {

/// `rope`, with its pairs assigned to time, height and width as the config's `mrope_section` says.
Rope with_three_axes(Rope rope, const Config& text, std::vector<int> default_sections);

/// How a family that has Qwen3-VL's tower and processor differs from it.
struct QwenVisionVariant {
  bool deepstack = true;
  std::vector<TensorNames::Skip> skips;
  std::optional<int> mtp_layers;  // As in Family.
  bool text_only = false;         // A tower that the checkpoint still holds is skipped.
};

std::unique_ptr<Family> make_qwen_vision_family(const Config& config,
                                                const std::filesystem::path& folder,
                                                DecoderConfig decoder,
                                                const QwenVisionVariant& variant = {});

std::unique_ptr<Family> open_qwen3_vl(const Config& config, const std::filesystem::path& folder);
std::unique_ptr<Family> open_qwen3_vl_moe(const Config& config,
                                          const std::filesystem::path& folder);

}  // namespace foveal
