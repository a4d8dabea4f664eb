#pragma once

#include <array>
#include <memory>
#include <vector>

#include "checkpoint/config.h"
#include "layers/loader.h"
#include "layers/model.h"

namespace foveal {

struct Qwen3VlVisionConfig {
  Qwen3VlVisionConfig(const Config& config, int decoder_channels, bool deepstack);

  int depth;
  int channels;
  int heads;
  int mlp_width;
  Activation activation;
  int patch_size;
  int temporal_size;
  int merge_size;
  int table_side;  // Of the square table of learned positions.
  int out_channels;
  double rope_theta;
  std::vector<int> deepstack_blocks;  // Whose outputs join the decoder's first layers.
};

/// A sample becomes (sample / 255 - mean) / deviation.
struct PixelNormalization {
  std::array<float, 3> mean;
  std::array<float, 3> deviation;
};

std::unique_ptr<Encoder> load_qwen3_vl_vision(const Loader& in, const Qwen3VlVisionConfig& config,
                                              const PixelNormalization& normalization);

}  // namespace foveal
