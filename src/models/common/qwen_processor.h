#pragma once

#include <string>
#include <vector>

#include "models/common/grid_processor.h"
#include "models/family.h"

namespace foveal {

/// What the processors of all Qwen's vision models share: their tokens, and all about images.
class QwenProcessor : public MediaProcessor {
 public:
  std::string image_marker() const override { return "<|image_pad|>"; }
  std::string image_text() const override { return "<|vision_start|><|image_pad|><|vision_end|>"; }
  std::string video_marker() const override { return "<|video_pad|>"; }
  std::string video_text() const override { return "<|vision_start|><|video_pad|><|vision_end|>"; }
  int max_rows() const override { return max_rows_; }
  const ProcessorOptions& server_options() const override { return options_; }

  MediaPlan plan_image(ImageSize size, const ProcessorOptions& request) const override;
  std::vector<uint8_t> prepare(Image image, const MediaPlan& plan) const override;

 protected:
  /// `config` is config.json. The subclass then calls `reserve_rows`.
  QwenProcessor(const Config& config, const PatchShape& shape, const ImageSettings& images,
                const ImageSettings& clips, const ProcessorOptions& options);

  /// Sets `max_rows` to hold the largest image and `video_rows`, but at most `limit`.
  void reserve_rows(int64_t video_rows, int limit);

  void check_video_options(const ProcessorOptions& options) const;

  /// How many frames `fps` gives a video, within `min_frames` and `max_frames`.
  double frames_at_rate(const ClipInfo& clip, const ProcessorOptions& options) const;

  /// As `plan_grid`, for a video.
  MediaPlan plan_frames(ImageSize size, int frames, const ProcessorOptions& request,
                        int max_rows) const;

  PatchShape shape_;
  /// The server's, over the video processor's `num_frames`, `min_frames` and `max_frames`. The last
  /// two are always set.
  ProcessorOptions options_;

 private:
  Resampling resampling_;
  Resampling clip_resampling_;
  ProcessorConstants constants_;
  PixelBudget budget_;
  double fps_;
  TokenId image_token_;
  TokenId video_token_;
  int max_rows_ = 0;
};

/// Checks the tokens and the class of a checkpoint's image processor, and returns its settings.
ImageSettings read_qwen_image_settings(const ProcessorFiles& files);

std::vector<MediaToken> qwen_media_tokens(const Config& config);

}  // namespace foveal
