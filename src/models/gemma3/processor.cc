// An image is stretched to one square frame. With pan-and-scan, a long image is also cut along
// its long side into crops, each of which becomes one more frame.

#include "models/gemma3/processor.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "media/image/crop.h"

namespace foveal {
namespace {

constexpr int kUsualMostCrops = 4;

/// The length of all crops but the last, which may be shorter.
int crop_length(int long_side, int crops) { return (long_side + crops - 1) / crops; }

int count_crops(ImageSize size, const ProcessorOptions& options) {
  const auto [short_side, long_side] = std::minmax(size.width, size.height);
  const double ratio = static_cast<double>(long_side) / short_side;
  if (!options.do_pan_and_scan.value_or(false) ||
      ratio < options.pan_and_scan_min_ratio_to_activate.value_or(1.2)) {
    return 0;
  }
  const int least_side = options.pan_and_scan_min_crop_size.value_or(256);
  const int wanted = std::min(static_cast<int>(std::lround(ratio)), long_side / least_side);
  const int crops =
      std::min(std::max(wanted, 2), options.pan_and_scan_max_num_crops.value_or(kUsualMostCrops));
  const int length = crop_length(long_side, crops);
  const bool last_is_empty = (crops - 1) * length >= long_side;
  return std::min(length, short_side) < least_side || last_is_empty ? 0 : crops;
}

Image cut_crop(const Image& image, int index, int crops) {
  const auto [width, height] = image.size;
  const int long_side = std::max(width, height);
  const int start = index * crop_length(long_side, crops);
  const int length = std::min(crop_length(long_side, crops), long_side - start);
  return width >= height ? crop(image, start, 0, {length, height})
                         : crop(image, 0, start, {width, length});
}

class Gemma3Processor : public MediaProcessor {
 public:
  Gemma3Processor(const Gemma3ImageConfig& config, const ImageSettings& settings,
                  const ProcessorOptions& options, int max_rows)
      : config_(config), resampling_(settings.resampling), options_(options) {
    const auto side = static_cast<float>(config.tower.image_side);
    constants_ = settings.constants(
        {{"size.height", {side}},
         {"size.width", {side}},
         {"image_seq_length", {static_cast<float>(config.tower.tokens_per_frame())}}});
    require_own_constants(options, constants_);
    // A request may turn pan-and-scan on, so the bound always counts the usual crops.
    const int crops = std::max(options.pan_and_scan_max_num_crops.value_or(0), kUsualMostCrops);
    max_rows_ = std::min(max_rows, (1 + crops) * config.tower.tokens_per_frame());
  }

  std::string image_marker() const override { return "<start_of_image>"; }
  std::string image_text() const override { return image_marker(); }
  int max_rows() const override { return max_rows_; }
  const ProcessorOptions& server_options() const override { return options_; }

  MediaPlan plan_image(ImageSize size, const ProcessorOptions& request) const override {
    refuse_other_image_options(request, {ImageOption::kPanAndScan});
    require_own_constants(request, constants_);
    const ProcessorOptions options = options_.with(request);
    const int crops = count_crops(size, options);
    if (options.do_resize == false && (size != config_.tower.frame_size() || crops > 0)) {
      throw bad_value(
          "",
          "it is {0}x{1}, but with do_resize false this model takes only {2}x{2}, without "
          "crops; leave do_resize out",
          size.width, size.height, config_.tower.image_side);
    }
    const std::string opening = "\n\n" + image_marker();
    MediaPlan plan{.frames = 1 + crops,
                   .size = config_.tower.frame_size(),
                   .placeholder = config_.placeholder,
                   .text_after = "<end_of_image>\n\n",
                   .bidirectional = true,
                   .resampling = options.resample.value_or(resampling_)};

    // These phrases are the ones that the model was trained with.
    plan.blocks.push_back(
        config_.tower.frame_block((crops > 0 ? "Here is the original image " : "") + opening));
    for (int i = 0; i < crops; ++i) {
      const char* joint = i == 0 ? " and here are some crops to help you see better " : " ";
      plan.blocks.push_back(
          config_.tower.frame_block(fmt::format("{}{}{}", plan.text_after, joint, opening)));
    }
    if (plan.rows() > max_rows_) {
      throw bad_value("",
                      "the image needs {} tokens with its {} crops, but this server takes at most "
                      "{} for one image; lower pan_and_scan_max_num_crops in mm_processor_kwargs, "
                      "or raise the server's --max-model-len or the pan_and_scan_max_num_crops of "
                      "its --mm-processor-kwargs",
                      plan.rows(), crops, max_rows_);
    }
    return plan;
  }

  std::vector<uint8_t> prepare(Image image, const MediaPlan& plan) const override {
    const int crops = plan.frames - 1;
    std::vector<uint8_t> pixels;
    pixels.reserve(plan.pixel_bytes());
    for (int i = 0; i < crops; ++i) {
      config_.tower.append_frame(cut_crop(image, i, crops), plan.resampling, pixels);
    }
    // The whole image is resized last, in its own memory, and then moved to the front.
    const auto crop_bytes = std::ssize(pixels);
    config_.tower.append_frame(std::move(image), plan.resampling, pixels);
    std::ranges::rotate(pixels, pixels.begin() + crop_bytes);
    return pixels;
  }

 private:
  Gemma3ImageConfig config_;
  Resampling resampling_;
  ProcessorOptions options_;
  ProcessorConstants constants_;
  int max_rows_;
};

}  // namespace

ImageSettings read_gemma3_image_settings(Config settings) {
  return {std::move(settings), Resampling::kBilinear, {}};
}

std::unique_ptr<MediaProcessor> make_gemma3_processor(const Gemma3ImageConfig& config,
                                                      const ProcessorFiles& files,
                                                      const ProcessorOptions& options,
                                                      int max_rows) {
  files.processor_class({"Gemma3Processor"});
  files.require_frame_tokens("image_seq_length", config.tower.tokens_per_frame());
  files.require_token("boi_token", "<start_of_image>");
  files.require_token("eoi_token", "<end_of_image>");
  files.require_token("image_token", "<image_soft_token>");

  // Gemma3Processor lays its own pan-and-scan defaults over the image processor's settings, so only
  // those in the tokenizer's file have an effect in transformers.
  for (const auto& [key, usual] : {std::pair{"do_pan_and_scan", "false"},
                                   {"pan_and_scan_min_crop_size", "256"},
                                   {"pan_and_scan_max_num_crops", "4"},
                                   {"pan_and_scan_min_ratio_to_activate", "1.2"}}) {
    files.tokenizer().require(key, usual, "foveal takes it only from --mm-processor-kwargs");
  }

  const ImageSettings settings = read_gemma3_image_settings(files.images({"Gemma3ImageProcessor"}));
  const Config size = read_size_setting(settings.config, "size", {"height", "width"});
  const int side = config.tower.image_side;
  if (size.size("height", side) != side || size.size("width", side) != side) {
    settings.config.refuse(
        "size", fmt::format("the vision_config of config.json has an image_size of {}", side));
  }
  refuse_other_image_options(options, {ImageOption::kPanAndScan});
  return std::make_unique<Gemma3Processor>(config, settings, options, max_rows);
}

}  // namespace foveal
