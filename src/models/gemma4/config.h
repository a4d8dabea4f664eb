#pragma once

#include <map>
#include <optional>

#include "models/common/decoder_config.h"

namespace foveal {

/// Gemma 4's `text_config`.
struct Gemma4Config : DecoderConfig {
  /// `unified` chooses the defaults of the 12B's config class. An assistant's layers read the
  /// caches of its `target`, to whose layers `cache_owners` then points.
  Gemma4Config(const Config& text, bool unified, const Gemma4Config* target = nullptr);

  bool images_attend_both_ways = false;  // In the layers that have a window.
  std::map<int, int> cache_owners;       // For each layer without keys, the one whose it reads.
  bool doubles_sharing_mlps = false;     // Those layers have MLPs of twice the width.
  std::optional<Moe::Config> experts;    // They run beside the MLP of every layer.
  int layer_input_size = 0;              // Channels of each layer's own embedding; 0 if none.
  int layer_input_vocabulary = 0;
  TokenId pad_token = 0;
};

/// From the whole config.json of an assistant. Throws LoadError if it cannot draft for `target`.
Gemma4Config read_gemma4_assistant(const Config& config, const Gemma4Config& target);

}  // namespace foveal
