#include "models/common/processor_files.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"

namespace foveal {
namespace {

void refuse_processor_code(const Config& settings) {
  if (!settings.has("auto_map") || !settings.content()["auto_map"].is_object()) return;
  for (const char* loader : {"AutoProcessor", "AutoImageProcessor", "AutoVideoProcessor"}) {
    settings.child("auto_map").require(loader, "null", "foveal runs no code from a checkpoint");
  }
}

}  // namespace

/// Newer versions of transformers nest the settings in processor_config.json.
Config find_image_settings(const std::filesystem::path& folder) {
  const Config processor = Config::read_if_present(folder / "processor_config.json");
  if (processor.has("image_processor")) return processor.child("image_processor");
  const std::filesystem::path path = folder / "preprocessor_config.json";
  if (!std::filesystem::exists(path)) {
    throw LoadError(
        "{} is missing; copy it from the model's repository, or pass "
        "--language-model-only to serve text alone",
        path.string());
  }
  return Config::read(path);
}

ProcessorFiles::ProcessorFiles(Config model, std::filesystem::path folder)
    : model_(std::move(model)),
      folder_(std::move(folder)),
      processor_(Config::read_if_present(folder_ / "processor_config.json")),
      tokenizer_(Config::read_if_present(folder_ / "tokenizer_config.json")),
      images_(find_image_settings(folder_)) {
  for (const Config* file : {&processor_, &images_, &tokenizer_, &model_}) {
    refuse_processor_code(*file);
  }
  for (const char* key : {"image_mean", "image_std"}) {
    if (tokenizer_.has(key) && tokenizer_.numbers(key) != images_.numbers(key)) {
      tokenizer_.refuse(key, "the image processor's settings have another; keep one of the two");
    }
  }
}

Config ProcessorFiles::images(ClassNames classes) const {
  read_class(images_, "image_processor_type", classes);
  return with_tokenizer_settings(images_);
}

Config ProcessorFiles::clips() const {
  const std::filesystem::path path = folder_ / "video_preprocessor_config.json";
  const Config settings = processor_.has("video_processor") ? processor_.child("video_processor")
                          : std::filesystem::exists(path)   ? Config::read(path)
                                                            : images_;
  refuse_processor_code(settings);
  return with_tokenizer_settings(settings);
}

std::string ProcessorFiles::processor_class(ClassNames classes) const {
  constexpr const char* kKey = "processor_class";
  for (const Config* file : {&processor_, &images_, &tokenizer_}) {
    if (file->has(kKey)) return read_class(*file, kKey, classes);
  }
  return read_class(model_, kKey, classes);
}

void ProcessorFiles::require_frame_tokens(const char* key, int tokens) const {
  processor_.require(key, std::to_string(tokens), "config.json gives a frame that many tokens");
}

void ProcessorFiles::require_token(const char* key, std::string_view spelling) const {
  const auto check = [&](const Config& level) {
    if (!level.has(key)) return;
    const bool described = level.content()[key].is_object();
    if ((described ? level.child(key).text("content") : level.text(key)) == spelling) return;
    level.refuse(key, fmt::format("foveal writes {} for it in this family's prompts", spelling));
  };
  check(tokenizer_);
  for (const char* group : {"extra_special_tokens", "model_specific_special_tokens"}) {
    if (tokenizer_.has(group) && tokenizer_.content()[group].is_object()) {
      check(tokenizer_.child(group));
    }
  }
}

/// A processor that was loaded with options saves them in tokenizer_config.json too, and
/// transformers lays those over its own settings in every call.
Config ProcessorFiles::with_tokenizer_settings(const Config& settings) const {
  Json taken = Json::object();
  const auto take = [&](const char* key) {
    if (tokenizer_.has(key)) taken[key] = tokenizer_.content()[key];
  };
  for (const char* key :
       {"do_resize", "size", "resample", "do_rescale", "rescale_factor", "do_normalize",
        "patch_size", "temporal_patch_size", "merge_size", "do_image_splitting", "max_image_size",
        "do_sample_frames", "fps", "num_frames", "cap_pixels_per_frame"}) {
    take(key);
  }
  if (tokenizer_.has("min_pixels") && tokenizer_.has("max_pixels")) {  // A lone one has no effect.
    take("min_pixels");
    take("max_pixels");
  }
  return settings.merged(tokenizer_.with_content(std::move(taken)));
}

std::string read_class(const Config& settings, const char* key, ClassNames classes) {
  std::string name = settings.text(key, std::string(*classes.begin()));
  for (const std::string_view suffix : {"Fast", "Pil"}) {
    if (name.ends_with(suffix)) name.resize(name.size() - suffix.size());
  }
  if (std::ranges::count(classes, name) == 0) {
    settings.refuse(key, fmt::format("for this model foveal implements {}; pass "
                                     "--language-model-only to serve text alone",
                                     fmt::join(classes, " and ")));
  }
  return name;
}

}  // namespace foveal
