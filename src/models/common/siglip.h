#pragma once

#include <memory>
#include <span>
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

  /// Stretches `image` to a whole number of such squares, and appends each in reading order.
  /// Returns the stretched image.
  Image append_tiles(Image image, int cols, int rows, Resampling resampling,
                     std::vector<uint8_t>& pixels) const;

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

/// A tower over the square frames of a SiglipConfig. Frames are independent, so it encodes a few at
/// a time, and the workspace does not grow with their number.
class FrameTower : public Encoder {
 public:
  int row_width() const override { return out_channels_; }
  MediaPlan plan_of_size(int rows) const override;
  EncoderPass encode(Workspace& workspace, std::span<const MediaItem* const> items,
                     Matrix out) const override;

 protected:
  using Frame = std::span<const uint8_t>;  // Empty while the workspace is measured.

  /// `convolution` holds the patch embedding.
  FrameTower(const Loader& convolution, const SiglipConfig& config,
             const PixelNormalization& normalization, int out_channels);

  /// As `encode`, for at most `frames_at_once_` frames.
  virtual EncoderPass encode_frames(Workspace& workspace, std::span<const Frame> frames,
                                    Matrix out) const = 0;

  /// A row of `out` for each patch, in the order of `patch_grid`.
  void embed_patches(Workspace& workspace, std::span<const Frame> frames, Matrix out) const;
  PatchGrid patch_grid(int frames) const;

  /// The place of each patch of `grid` within its frame, in reading order.
  std::vector<int32_t> places_in_frames(const PatchGrid& grid) const;

  int patches_per_frame() const { return config_.patches_per_side() * config_.patches_per_side(); }

  SiglipConfig config_;
  int frames_at_once_;

 private:
  int patch_values() const { return 3 * config_.patch_size * config_.patch_size; }
  size_t frame_bytes() const { return patch_values() * static_cast<size_t>(patches_per_frame()); }

  PixelNormalization normalization_;
  int out_channels_;
  std::unique_ptr<Linear> patch_embedding_;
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
