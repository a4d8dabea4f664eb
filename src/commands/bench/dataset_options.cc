#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "cli/usage_error.h"
#include "commands/bench/options.h"

namespace foveal::load {
namespace {

using cli::FlagValue;
using cli::Settings;
using cli::UsageError;
using DatasetKind = DatasetOptions::Kind;

constexpr int kMostTokens = 1 << 24;
constexpr int kMostPrompts = 10'000'000;
constexpr int kMostItems = 10'000;
constexpr int kLongestSide = 16'384;

DatasetKind read_kind(const FlagValue& name) {
  constexpr std::string_view kUnbuilt[] = {"hf",           "burstgpt",   "random-rerank",
                                           "custom_audio", "spec_bench", "speed_bench",
                                           "timed_trace",  "sonnet"};
  if (std::ranges::count(kUnbuilt, name.text()) > 0) {
    throw UsageError("--dataset-name {} is not built yet; save its prompts as JSONL for `custom`",
                     name.text());
  }
  if (name.text() == "custom_mm") return DatasetKind::kCustomImage;  // Its older name.
  return static_cast<DatasetKind>(name.choice(
      {"random", "random-mm", "prefix_repetition", "sharegpt", "custom", "custom_image"}));
}

/// The flag that serves every data set wins over the data set's own.
FlagValue either(const Settings& settings, std::string_view general, std::string_view own) {
  return settings[settings.find(general) ? general : own];
}

void read_spreads(const FlagValue& value, DatasetOptions& options) {
  const Json ratio = cli::parse_json(value.text());
  const auto share = [&](const char* key) {
    const Json found = ratio.is_object() ? ratio.value(key, Json()) : ratio;
    const double number = ratio.is_discarded() ? value.number(0, 1)
                          : found.is_number()  ? found.get<double>()
                                               : -1;
    if (number < 0 || number >= 1) {
      value.reject(R"(at least 0 and below 1, or {"input": A, "output": B} with such numbers)");
    }
    return number;
  };
  options.input_spread = share("input");
  options.output_spread = share("output");
}

/// A Python dict such as {(256, 256, 1): 0.5}, whose keys may also be in quotes.
std::vector<MediaShape> read_shapes(const FlagValue& value) {
  std::string compact = value.text();
  std::erase_if(compact, [](char c) { return c <= ' ' || c == '"' || c == '\''; });
  std::string_view rest = compact;
  const auto skip = [&](std::string_view text) {
    const bool found = rest.starts_with(text);
    if (found) rest.remove_prefix(text.size());
    return found;
  };
  const auto read = [&](std::string_view before, auto& number, double least, double most) {
    if (!skip(before)) return false;
    const auto [end, error] = std::from_chars(rest.begin(), rest.end(), number);
    rest.remove_prefix(end - rest.begin());
    return error == std::errc() && number >= least && number <= most;
  };

  std::vector<MediaShape> shapes;
  bool valid = skip("{");
  while (valid && rest != "}") {
    MediaShape shape;
    valid = read("(", shape.height, 1, kLongestSide) && read(",", shape.width, 1, kLongestSide) &&
            read(",", shape.frames, 1, kMostItems) && read("):", shape.weight, 0, 1e9) &&
            (skip(",") || rest == "}");
    if (shape.weight > 0) shapes.push_back(shape);
  }
  if (!valid || shapes.empty()) {
    value.reject(fmt::format(
        "such as '{{(HEIGHT, WIDTH, FRAMES): WEIGHT}}', with sides up to {} and a weight above 0",
        kLongestSide));
  }
  return shapes;
}

MediaMix read_media(const Settings& settings) {
  MediaMix mix{.shapes = read_shapes(settings["--random-mm-bucket-config"])};
  const FlagValue flag = settings["--random-mm-limit-mm-per-prompt"];
  const Json limits = flag.json_object();
  const auto limit = [&](const char* kind, bool is_video) {
    const auto is_kind = [&](const MediaShape& shape) { return (shape.frames > 1) == is_video; };
    if (std::ranges::none_of(mix.shapes, is_kind)) return 0;
    const Json most = limits.value(kind, Json());
    if (!most.is_number_unsigned()) flag.reject(fmt::format("an object with a count for {}", kind));
    return static_cast<int>(std::min<uint64_t>(most.get<uint64_t>(), kMostItems));
  };
  mix.most_images = limit("image", false);
  mix.most_videos = limit("video", true);

  const double base = settings["--random-mm-base-items-per-request"].integer(0, kMostItems);
  const double spread = settings["--random-mm-num-mm-items-range-ratio"].number(0, 1);
  mix.fewest = static_cast<int>(std::floor(base * (1 - spread)));
  mix.most = std::min<int>(std::ceil(base * (1 + spread)), mix.most_images + mix.most_videos);
  if (mix.fewest > mix.most) {
    throw UsageError("a request has at least {} items, but {} allows {}; raise it", mix.fewest,
                     flag.label(), mix.most);
  }
  return mix;
}

void read_generated(const Settings& settings, DatasetOptions& options) {
  if (settings.find("--dataset-path")) {
    throw UsageError("--dataset-path needs --dataset-name sharegpt, custom or custom_image");
  }
  if (options.kind == DatasetKind::kPrefixRepetition) {
    options.prefix_tokens = settings["--prefix-repetition-prefix-len"].integer(0, kMostTokens);
    options.input_tokens = settings["--prefix-repetition-suffix-len"].integer(0, kMostTokens);
    options.prefixes = settings["--prefix-repetition-num-prefixes"].integer(1);
    options.output_tokens =
        either(settings, "--output-len", "--prefix-repetition-output-len").integer(1, kMostTokens);
    if (options.prefixes > options.count) {
      throw UsageError("--prefix-repetition-num-prefixes is {}; raise --num-prompts to that",
                       options.prefixes);
    }
    return;
  }
  options.prefix_tokens = settings["--random-prefix-len"].integer(0, kMostTokens);
  options.input_tokens =
      either(settings, "--input-len", "--random-input-len").integer(0, kMostTokens);
  options.output_tokens =
      either(settings, "--output-len", "--random-output-len").integer(1, kMostTokens);
  read_spreads(settings["--random-range-ratio"], options);
  if (options.kind == DatasetKind::kRandomMedia) options.media = read_media(settings);
}

void read_stored(const Settings& settings, const TargetOptions& target, DatasetOptions& options) {
  options.path = settings["--dataset-path"].text();
  options.oversample = !settings["--no-oversample"].is_on();
  options.embed_media = settings["--custom-ensure-client-side-data"].is_on();
  if (options.kind == DatasetKind::kShareGpt) {
    if (settings.find("--output-len") || settings.find("--sharegpt-output-len")) {
      options.output_tokens =
          either(settings, "--output-len", "--sharegpt-output-len").integer(1, kMostTokens);
    }
    return;
  }
  const FlagValue length = either(settings, "--output-len", "--custom-output-len");
  if (length.text() != "-1") options.output_tokens = length.integer(1, kMostTokens);
  options.apply_template =
      !target.is_chat && !target.skip_tokenizer && !settings["--skip-chat-template"].is_on();
  if (const FlagValue* kwargs = settings.find("--chat-template-kwargs")) {
    if (!options.apply_template) {
      throw UsageError(
          "--chat-template-kwargs has no template to reach here; for chat, put "
          "chat_template_kwargs in --extra-body");
    }
    options.template_kwargs = kwargs->json_object().dump();
  }
}

}  // namespace

DatasetOptions read_dataset_options(const Settings& settings, const TargetOptions& target) {
  const FlagValue name = settings["--dataset-name"];
  DatasetOptions options{.kind = read_kind(name),
                         .shuffle = !settings["--disable-shuffle"].is_on()};
  const bool is_custom = options.kind >= DatasetKind::kCustom;
  options.count =
      std::max<int>(0, settings["--num-prompts"].integer(is_custom ? -1 : 1, kMostPrompts));
  const bool has_media =
      options.kind == DatasetKind::kRandomMedia || options.kind == DatasetKind::kCustomImage;
  if (has_media && !target.is_chat) {
    throw UsageError("--dataset-name {} needs --backend openai-chat", name.text());
  }
  if (target.skip_tokenizer && !is_custom) {
    throw UsageError("--dataset-name {} needs a tokenizer; leave out --skip-tokenizer-init",
                     name.text());
  }
  if (options.kind >= DatasetKind::kShareGpt) {
    read_stored(settings, target, options);
  } else {
    read_generated(settings, options);
  }
  return options;
}

}  // namespace foveal::load
