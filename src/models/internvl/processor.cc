// An image is stretched to the grid of tiles that is nearest to its shape. If that has several, all
// of the image follows in the size of one. Each frame of a video is one tile, after its number.

#include "models/internvl/processor.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "prompt/clip_rules.h"

namespace foveal {
namespace {

/// The columns and rows of tiles. Of equally near grids, a larger one wins if the image has over
/// half of its pixels.
ImageSize nearest_tile_grid(ImageSize size, int side, int least, int most) {
  const double ratio = static_cast<double>(size.width) / size.height;
  ImageSize best{1, 1};
  double best_distance = std::numeric_limits<double>::infinity();
  for (int tiles = least; tiles <= most; ++tiles) {
    const bool is_filled = 1.0 * size.width * size.height > 0.5 * side * side * tiles;
    for (int cols = 1; cols <= tiles; ++cols) {
      if (tiles % cols != 0) continue;
      const int rows = tiles / cols;
      const double distance = std::abs(ratio - static_cast<double>(cols) / rows);
      if (distance < best_distance || (distance == best_distance && is_filled)) {
        best = {cols, rows};
        best_distance = distance;
      }
    }
  }
  return best;
}

class InternVlProcessor : public MediaProcessor {
 public:
  /// `options` has `min_patches` and `max_patches`.
  InternVlProcessor(const SiglipConfig& tower, TokenId image_token, const ImageSettings& images,
                    const ImageSettings& clips, const ProcessorOptions& options, int context_tokens)
      : tower_(tower),
        image_token_(image_token),
        resampling_(images.resampling),
        clip_resampling_(clips.resampling),
        starts_midway_(clips.config.flag("initial_shift", true)),
        options_(options),
        context_tokens_(context_tokens) {
    const auto side = static_cast<float>(tower.image_side);
    constants_ =
        images.constants({{"size.height", {side}},
                          {"size.width", {side}},
                          {"image_seq_length", {static_cast<float>(tower.tokens_per_frame())}}});
    check_options(options);
    const int image_rows = (*options.max_patches + 1) * tower.tokens_per_frame();
    max_rows_ = std::min(std::max(image_rows, kPieceRows), context_tokens);
  }

  std::string image_marker() const override { return "<IMG_CONTEXT>"; }
  std::string image_text() const override { return image_marker(); }
  std::string video_marker() const override { return "<video>"; }
  std::string video_text() const override { return video_marker(); }
  int max_rows() const override { return max_rows_; }
  const ProcessorOptions& server_options() const override { return options_; }

  MediaPlan plan_image(ImageSize size, const ProcessorOptions& request) const override {
    const ProcessorOptions options = options_.with(request);
    check_options(options);
    const int side = tower_.image_side;
    const ImageSize grid =
        options.crop_to_patches.value_or(true)
            ? nearest_tile_grid(size, side, *options.min_patches, *options.max_patches)
            : ImageSize{1, 1};
    const int tiles = grid.width * grid.height;
    MediaPlan plan = plan_frames(tiles > 1 ? tiles + 1 : 1, options.resample.value_or(resampling_));
    plan.blocks.front().text_before = "<img>";
    plan.scaled = {grid.width * side, grid.height * side};
    plan.copies_image = tiles > 1;
    if (tiles > 1) plan.tile_columns = grid.width;
    if (plan.rows() > max_rows_) {
      throw bad_value("",
                      "the image needs {} tokens in {} tiles, but this server takes at most {} for "
                      "one image; lower max_patches in mm_processor_kwargs, or raise the server's "
                      "--max-model-len or the max_patches of its --mm-processor-kwargs",
                      plan.rows(), plan.frames, max_rows_);
    }
    return plan;
  }

  std::vector<uint8_t> prepare(Image image, const MediaPlan& plan) const override {
    std::vector<uint8_t> pixels;
    if (const int cols = plan.tile_columns; cols > 0) {
      pixels.reserve(plan.pixel_bytes());
      tower_.append_tiles(image, cols, (plan.frames - 1) / cols, plan.resampling, pixels);
    }
    tower_.append_frame(std::move(image), plan.resampling, pixels);
    return pixels;
  }

  /// transformers has no count of its own, so the default is that of a model without video.
  FrameIndices sample_frames(const ClipInfo& clip, const ProcessorOptions& request) const override {
    const ProcessorOptions options = options_.with(request);
    if (!options.do_sample_frames.value_or(true)) {
      return evenly_spaced_frames(clip.frames, clip.frames);
    }
    const double seconds = clip.frames / clip.fps;
    const int usual = frames_within_half(static_cast<int>(std::clamp(2 * seconds, 4.0, 32.0)),
                                         context_tokens_, tower_.tokens_per_frame());
    const double wanted = options.fps ? seconds * *options.fps : options.num_frames.value_or(usual);
    const auto count = static_cast<int>(std::clamp<double>(wanted, 1, clip.frames));
    return frames_by_step(clip.frames, count, starts_midway_ ? 0.5 : 0);
  }

  MediaPlan plan_video(const ClipInfo& /*clip*/, const FrameIndices& frames,
                       const ProcessorOptions& request) const override {
    const ProcessorOptions options = options_.with(request);
    check_options(options);
    const int count = static_cast<int>(frames.size());
    require_clip_fits(count, int64_t{count} * tower_.tokens_per_frame(), context_tokens_);
    MediaPlan plan = plan_frames(count, options.video_resample.value_or(clip_resampling_));
    for (int i = 0; i < count; ++i) {
      plan.blocks[i].text_before = fmt::format("{}Frame{}: <img>", i > 0 ? "</img>\n" : "", i + 1);
    }
    return plan;
  }

 private:
  MediaPlan plan_frames(int frames, Resampling resampling) const {
    return {.frames = frames,
            .size = tower_.frame_size(),
            .placeholder = image_token_,
            .blocks = std::vector<MediaPlan::Block>(frames, tower_.frame_block()),
            .text_after = "</img>",
            .resampling = resampling};
  }

  void check_options(const ProcessorOptions& options) const {
    refuse_other_image_options(options, {ImageOption::kPatches});
    refuse_other_image_options(
        {.min_pixels = options.video_min_pixels, .max_pixels = options.video_max_pixels}, {});
    refuse_frame_bounds(options);
    require_own_constants(options, constants_);
    if (options.do_resize == false || options.video_do_resize == false) {
      throw bad_value("", "this model's tiles have one size, so do_resize must be true");
    }
    if (*options.min_patches > *options.max_patches) {
      throw bad_value("", "min_patches ({}) must not exceed max_patches ({})", *options.min_patches,
                      *options.max_patches);
    }
  }

  SiglipConfig tower_;
  TokenId image_token_;
  Resampling resampling_;
  Resampling clip_resampling_;
  bool starts_midway_;  // Whether each frame is the middle of its share of the video.
  ProcessorOptions options_;
  ProcessorConstants constants_;
  int context_tokens_;
  int max_rows_ = 0;
};

bool has_tile_size(const Config& settings, const SiglipConfig& tower) {
  const Config size = read_size_setting(settings, "size", {"height", "width"});
  return size.size("height", 384) == tower.image_side &&
         size.size("width", 384) == tower.image_side;
}

/// Some checkpoints hold the defaults of transformers' video processor, whose frames the tower
/// cannot take. Their videos were trained as their images were.
ImageSettings read_internvl_clip_settings(const Config& clips, const ImageSettings& images,
                                          const SiglipConfig& tower) {
  read_class(clips, "video_processor_type", {"InternVLVideoProcessor"});
  if (has_tile_size(clips, tower)) {
    return read_video_settings(clips, kOpenAiClipNormalization, images);
  }
  log::warning(
      "The video processor's size is not the tower's, so videos take the images' settings");
  return images;
}

}  // namespace

ImageSettings read_internvl_image_settings(Config settings) {
  return {std::move(settings), Resampling::kBicubic, kOpenAiClipNormalization};
}

std::unique_ptr<MediaProcessor> make_internvl_processor(const SiglipConfig& tower,
                                                        TokenId image_token,
                                                        const ProcessorFiles& files,
                                                        const ProcessorOptions& options,
                                                        int max_rows) {
  files.processor_class({"InternVLProcessor"});
  files.require_frame_tokens("image_seq_length", tower.tokens_per_frame());
  files.require_token("context_image_token", "<IMG_CONTEXT>");
  files.require_token("start_image_token", "<img>");
  files.require_token("end_image_token", "</img>");
  files.require_token("video_token", "<video>");
  const ImageSettings images =
      read_internvl_image_settings(files.images({"GotOcr2ImageProcessor"}));
  if (!has_tile_size(images.config, tower)) {
    images.config.refuse(
        "size",
        fmt::format("the vision_config of config.json has an image_size of {}", tower.image_side));
  }
  const ImageSettings clips = read_internvl_clip_settings(files.clips(), images, tower);
  // The processor lays its own default over the file's crop_to_patches.
  ProcessorOptions stored{.min_patches = images.config.size_up_to("min_patches", 1, kMostTiles),
                          .max_patches = images.config.size_up_to("max_patches", 12, kMostTiles)};
  if (clips.config.has("num_frames")) {
    stored.num_frames = clips.config.size("num_frames");
  } else if (clips.config.has("fps")) {
    stored.fps = clips.config.number("fps");
  }
  return std::make_unique<InternVlProcessor>(tower, image_token, images, clips,
                                             stored.with(options), max_rows);
}

}  // namespace foveal
