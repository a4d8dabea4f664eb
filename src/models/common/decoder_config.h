#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "checkpoint/config.h"
#include "layers/attention.h"
#include "layers/decoder.h"
#include "layers/delta_net.h"
#include "layers/mlp.h"
#include "layers/moe.h"
#include "models/family.h"

namespace foveal {

struct DecoderConfig;

/// The parts of layer `index`, under Llama's names.
DecoderLayer::Parts load_usual_parts(const DecoderConfig& config, const Loader& in, int index);

/// A decoder of RMS norms, attention with a rope and gated MLPs, as Llama's config spells it. A
/// family reads this common part, then adjusts it.
struct DecoderConfig {
  /// What a family's config class assumes where config.json is silent.
  struct Defaults {
    std::optional<int> head_size;  // If unset, channels / heads.
    double rope_theta = 10'000;
    int context_length = 0;
    std::optional<int> mlp_width;
    std::optional<double> rotated_share;  // Of a head. If unset, the family rotates all of it.
    bool slides = false;                  // Whether the family reads the keys of sliding windows.
  };

  DecoderConfig(const Config& config, const Defaults& defaults);

  using LoadLayer = std::function<std::unique_ptr<Layer>(const Loader& in, int index)>;
  using LoadParts = decltype(&load_usual_parts);

  /// Loads a model without an encoder. `body` holds `embed_tokens`, `layers` and `norm`. A family
  /// whose layers differ from Llama's gives `load_layer`.
  Model load(const Loader& body, const Loader& head, const LoadLayer& load_layer = {}) const;

  /// An MTP head as Qwen stores it, whose layer has the shape of the last, and attends.
  std::unique_ptr<const Drafter> load_mtp(const Loader& in,
                                          LoadParts load_parts = load_usual_parts) const;

  std::unique_ptr<Norm> load_norm(const Loader& in) const;

  Vocabulary::Config vocabulary;
  int context_length;
  float norm_epsilon;
  float norm_offset = 0;                     // Added to the weight of every norm of the stream.
  std::vector<Attention::Config> attention;  // One for each layer.
  GatedMlp::Config mlp;
  std::map<int, DeltaNet::Config> recurrent;  // The layers that have this instead of attention.
  std::map<int, Moe::Config> sparse;          // The layers that have this instead of the MLP.
};

/// A family that is such a decoder and nothing else, under `model.` and `lm_head.`.
std::unique_ptr<Family> make_text_family(DecoderConfig decoder);

/// Buffers that older versions of transformers saved with the weights.
inline constexpr TensorNames::Skip kSkipRopeBuffers{".inv_freq",
                                                    "rope frequencies come from the config"};

/// `layer_types`: none, or one for each layer, which is "full_attention" or `other`.
std::vector<std::string> read_layer_types(const Config& config, std::string_view other);

/// Refuses a `partial_rotary_factor` in `settings`, for a family that has none.
void require_whole_rotation(const Config& settings);

/// Reads a name such as "silu" or "gelu_pytorch_tanh".
Activation read_activation(const Config& config, const char* key, const char* fallback);

}  // namespace foveal
