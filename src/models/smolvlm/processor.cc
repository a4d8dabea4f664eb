// An image is scaled to a set longest edge, stretched to a whole number of tiles, and cut into
// them. The last frame is all of it, in the size of one tile. To equal transformers, each of these
// steps resamples the result of the one before, and sizes are rounded in its order.

#include "models/smolvlm/processor.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "models/smolvlm/video.h"
#include "prompt/clip_rules.h"

namespace foveal {
namespace {

constexpr int kLongestTiledEdge = 4096;
constexpr const char* kTileBorder = "<fake_token_around_image>";

/// `size` with a long side of `length`, and the other in proportion, rounded down.
ImageSize with_long_side(ImageSize size, int length) {
  const double ratio = static_cast<double>(size.width) / size.height;
  return size.width >= size.height ? ImageSize{length, static_cast<int>(length / ratio)}
                                   : ImageSize{static_cast<int>(length * ratio), length};
}

ImageSize scaled_to_edge(ImageSize size, int longest_edge) {
  ImageSize scaled = with_long_side(size, longest_edge);
  int& short_side = size.width >= size.height ? scaled.height : scaled.width;
  short_side = std::max(short_side + short_side % 2, 1);
  return scaled;
}

struct TileGrid {
  TileGrid(ImageSize scaled, int tile_side) {
    const auto tiles = [&](int pixels) {
      return std::max((pixels + tile_side - 1) / tile_side, 1);
    };
    const ImageSize stretched =
        with_long_side(scaled, tiles(std::max(scaled.width, scaled.height)) * tile_side);
    rows = tiles(stretched.height);
    cols = tiles(stretched.width);
  }

  int rows;
  int cols;
};

/// This processor's `size.longest_edge` is a length, which ProcessorOptions holds as `max_pixels`.
void check_smolvlm_options(const ProcessorOptions& options) {
  refuse_other_image_options(options, {ImageOption::kMaxPixels, ImageOption::kSplitting});
  if (options.max_pixels.value_or(0) > kLongestTiledEdge) {
    throw bad_value("",
                    "this model's image processor has no max_pixels, and its size.longest_edge is "
                    "a length of at most {}, not {}",
                    kLongestTiledEdge, *options.max_pixels);
  }
}

class SmolVlmProcessor : public MediaProcessor {
 public:
  /// `options` has both of this processor's settings.
  SmolVlmProcessor(const SiglipConfig& tower, TokenId image_token, const ImageSettings& settings,
                   const ProcessorOptions& options, int max_rows)
      : tower_(tower),
        image_token_(image_token),
        resampling_(settings.resampling),
        options_(options) {
    constants_ =
        settings.constants({{"max_image_size.longest_edge", {static_cast<float>(tower.image_side)}},
                            {"image_seq_len", {static_cast<float>(tower.tokens_per_frame())}}});
    require_own_constants(options, constants_);
    // A square has the most tiles, and a request may turn splitting on.
    const MediaPlan largest =
        lay_out({1, 1}, options.with({.do_image_splitting = true, .do_resize = true}));
    max_rows_ = static_cast<int>(
        std::min<int64_t>(max_rows, int64_t{largest.frames} * tower.tokens_per_frame()));
  }

  std::string image_marker() const override { return "<image>"; }
  std::string image_text() const override { return image_marker(); }
  int max_rows() const override { return max_rows_; }
  const ProcessorOptions& server_options() const override { return options_; }

  MediaPlan plan_image(ImageSize size, const ProcessorOptions& request) const override {
    check_smolvlm_options(request);
    require_own_constants(request, constants_);
    const ProcessorOptions options = options_.with(request);
    MediaPlan plan = lay_out(size, options);
    if (plan.rows() > max_rows_) {
      throw bad_value("",
                      "the image needs {} tokens in {} tiles, but this server takes at most {} for "
                      "one image; {} in mm_processor_kwargs, or raise the "
                      "server's --max-model-len or the size.longest_edge of its "
                      "--mm-processor-kwargs",
                      plan.rows(), plan.frames, max_rows_,
                      options.do_resize == false ? "allow do_resize" : "lower size.longest_edge");
    }
    return plan;
  }

  std::vector<uint8_t> prepare(Image image, const MediaPlan& plan) const override {
    std::vector<uint8_t> pixels;
    pixels.reserve(plan.pixel_bytes());
    image = resize(std::move(image), plan.scaled, plan.resampling);
    if (const int cols = plan.tile_columns; cols > 0) {
      image = tower_.append_tiles(std::move(image), cols, (plan.frames - 1) / cols, plan.resampling,
                                  pixels);
    }
    tower_.append_frame(std::move(image), plan.resampling, pixels);
    return pixels;
  }

 protected:
  MediaPlan lay_out(ImageSize size, const ProcessorOptions& options) const {
    MediaPlan plan{.size = tower_.frame_size(),
                   .placeholder = image_token_,
                   .text_after = kTileBorder,
                   .scaled = options.do_resize.value_or(true)
                                 ? scaled_to_edge(size, static_cast<int>(*options.max_pixels))
                                 : size,
                   .resampling = options.resample.value_or(resampling_)};
    const TileGrid grid(plan.scaled, tower_.image_side);
    const bool splits = *options.do_image_splitting && grid.rows * grid.cols > 1;
    if (splits) plan.tile_columns = grid.cols;
    for (int row = 1; splits && row <= grid.rows; ++row) {
      for (int col = 1; col <= grid.cols; ++col) {
        const char* line_end = row > 1 && col == 1 ? "\n" : "";
        plan.blocks.push_back(tower_.frame_block(
            fmt::format("{}{}<row_{}_col_{}>", line_end, kTileBorder, row, col)));
      }
    }
    plan.blocks.push_back(
        tower_.frame_block(fmt::format("{}{}<global-img>", splits ? "\n\n" : "", kTileBorder)));
    plan.frames = static_cast<int>(plan.blocks.size());
    return plan;
  }

  SiglipConfig tower_;
  TokenId image_token_;
  Resampling resampling_;
  ProcessorOptions options_;
  ProcessorConstants constants_;
  int max_rows_;
};

/// SmolVLM2's, which also takes video: each frame is one tile, after its time.
class SmolVlm2Processor : public SmolVlmProcessor {
 public:
  SmolVlm2Processor(const SiglipConfig& tower, TokenId image_token, const ImageSettings& images,
                    const ImageSettings& clips, const ProcessorOptions& options, int context_tokens)
      : SmolVlmProcessor(tower, image_token, images, options, context_tokens),
        sampling_(clips.config),
        clip_resampling_(clips.resampling),
        context_tokens_(context_tokens) {
    check_video_options(options);
    max_rows_ = std::min(std::max(max_rows_, kPieceRows), context_tokens);
  }

  std::string video_marker() const override { return "<video>"; }
  std::string video_text() const override { return video_marker(); }
  bool writes_video_as_text() const override { return true; }

  FrameIndices sample_frames(const ClipInfo& clip, const ProcessorOptions& request) const override {
    return sampling_.sample(clip, options_.with(request));
  }

  MediaPlan plan_video(const ClipInfo& clip, const FrameIndices& frames,
                       const ProcessorOptions& request) const override {
    check_video_options(request);
    const ProcessorOptions options = options_.with(request);
    const int count = static_cast<int>(frames.size());
    require_clip_fits(count, int64_t{count} * tower_.tokens_per_frame(), context_tokens_);
    const auto edge = std::min<int64_t>(options.video_max_pixels.value_or(sampling_.longest_edge),
                                        kLongestTiledEdge);
    MediaPlan plan{.frames = count,
                   .size = tower_.frame_size(),
                   .placeholder = image_token_,
                   .text_after = fmt::format("{}\n\n", kTileBorder),
                   .scaled = options.video_do_resize.value_or(true)
                                 ? scaled_to_edge(clip.size, static_cast<int>(edge))
                                 : clip.size,
                   .resampling = options.video_resample.value_or(clip_resampling_)};
    for (const int frame : frames) {
      plan.blocks.push_back(tower_.frame_block(fmt::format(
          "{}{}{}<global-img>",
          plan.blocks.empty() ? smolvlm_video_opening(count, clip.seconds) : kTileBorder,
          smolvlm_frame_opening(frame / clip.fps), kTileBorder)));
    }
    return plan;
  }

 private:
  void check_video_options(const ProcessorOptions& options) const {
    require_own_constants(options, constants_);
    check_smolvlm_options(
        {.min_pixels = options.video_min_pixels, .max_pixels = options.video_max_pixels});
    refuse_frame_bounds(options);
  }

  SmolVlmSampling sampling_;
  Resampling clip_resampling_;
  int context_tokens_;
};

void require_tile_side(const Config& settings, const SiglipConfig& tower) {
  const Config size = read_size_setting(settings, "max_image_size", {"longest_edge"});
  if (size.size("longest_edge", tower.image_side) == tower.image_side) return;
  settings.refuse(
      "max_image_size",
      fmt::format("the vision_config of config.json has an image_size of {}", tower.image_side));
}

}  // namespace

ImageSettings read_smolvlm_image_settings(Config settings) {
  return {std::move(settings), Resampling::kLanczos, {}};
}

std::unique_ptr<MediaProcessor> make_smolvlm_processor(const SiglipConfig& tower,
                                                       TokenId image_token,
                                                       const ProcessorFiles& files,
                                                       const ProcessorOptions& options,
                                                       int max_rows) {
  // SmolVLM's own classes lay out an image as Idefics3's do.
  const bool takes_video =
      files.processor_class({"Idefics3Processor", "SmolVLMProcessor"}) == "SmolVLMProcessor";
  files.require_token("image_token", "<image>");
  files.require_token("fake_image_token", kTileBorder);
  files.require_token("global_image_token", "<global-img>");
  files.require_frame_tokens("image_seq_len", tower.tokens_per_frame());
  const ImageSettings settings = read_smolvlm_image_settings(
      files.images({"Idefics3ImageProcessor", "SmolVLMImageProcessor"}));
  const Config& config = settings.config;
  require_tile_side(config, tower);
  const int longest_edge =
      read_size_setting(config, "size", {"longest_edge"}).size("longest_edge", 4 * 364);
  const ProcessorOptions stored{.max_pixels = std::min(longest_edge, kLongestTiledEdge),
                                .do_image_splitting = config.flag("do_image_splitting", true)};
  check_smolvlm_options(options);
  if (!takes_video) {
    return std::make_unique<SmolVlmProcessor>(tower, image_token, settings, stored.with(options),
                                              max_rows);
  }
  const ImageSettings clips =
      read_video_settings(files.clips(), {}, settings, Resampling::kLanczos);
  read_class(clips.config, "video_processor_type", {"SmolVLMVideoProcessor"});
  require_tile_side(clips.config, tower);
  return std::make_unique<SmolVlm2Processor>(tower, image_token, settings, clips,
                                             stored.with(options), max_rows);
}

}  // namespace foveal
