#pragma once

#include <map>
#include <optional>

#include "models/common/decoder_config.h"

namespace foveal {

/// Gemma 4's `text_config`.
struct Gemma4Config : DecoderConfig {
  /// `unified` chooses the defaults of the 12B's config class.
  Gemma4Config(const Config& text, bool unified);

  bool images_attend_both_ways = false;  // In the layers that have a window.
  std::map<int, int> cache_owners;       // For each layer without keys, the one whose it reads.
  bool doubles_sharing_mlps = false;     // Those layers have MLPs of twice the width.
  std::optional<Moe::Config> experts;    // They run beside the MLP of every layer.
  int layer_input_size = 0;              // Channels of each layer's own embedding; 0 if none.
  int layer_input_vocabulary = 0;
  TokenId pad_token = 0;
};

}  // namespace foveal
