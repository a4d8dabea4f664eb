#pragma once

#include <memory>
#include <string>
#include <vector>

#include "checkpoint/config.h"
#include "layers/loader.h"
#include "layers/model.h"
#include "models/common/image_settings.h"

namespace foveal {

/// SigLIP: a vision transformer over square frames of one size, with learned positions.
struct SiglipConfig {
  /// What a family's config class assumes where config.json is silent.
  struct Defaults {
    int channels = 0;
    int heads = 0;
    int patch_size = 0;
  };

  SiglipConfig(const Config& config, const Defaults& defaults);

  int patches_per_side() const { return image_side / patch_size; }
  int patches_per_token() const { return merge_size * merge_size; }
  int tokens_per_frame() const { return frame_block().rows(); }

  /// The part of a square of `image_side` that whole patches cover, which is all the tower reads.
  ImageSize frame_size() const;

  /// The placeholders of one frame, after `text_before`.
  MediaPlan::Block frame_block(std::string text_before = {}) const;

  /// Stretches `image` to a square of `image_side`, and appends it to `pixels` as one frame.
  void append_frame(Image image, Resampling resampling, std::vector<uint8_t>& pixels) const;

  int depth;
  int channels;
  int heads;
  int mlp_width;
  Activation activation;
  float norm_epsilon;
  int patch_size;
  int image_side;
  int merge_size =
      1;  // Patches along a token's side. The family sets it to a divisor of a frame's.
};

/// The family's own step from the tower's patches to the decoder's tokens.
class SiglipProjector {
 public:
  virtual ~SiglipProjector() = default;

  /// The patches of each row of `out` are consecutive rows of `patches`, in reading order.
  virtual void run(Workspace& workspace, Matrix patches, Matrix out) const = 0;
};

/// Each block of an item's plan is one of its frames. `in` holds `embeddings`, `encoder` and
/// `post_layernorm`; the projector's rows are `out_channels` wide.
std::unique_ptr<Encoder> load_siglip(const Loader& in, const SiglipConfig& config,
                                     const PixelNormalization& normalization,
                                     std::unique_ptr<SiglipProjector> projector, int out_channels);

}  // namespace foveal
