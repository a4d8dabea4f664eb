#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cli/settings.h"
#include "net/url.h"

// The flags of `foveal bench serve`, checked. JSON is held as text.

namespace foveal::load {

using Pairs = std::vector<std::pair<std::string, std::string>>;

struct TargetOptions {
  std::string backend;
  bool is_chat = false;
  Url endpoint;
  Url models;
  Pairs headers;
  std::optional<std::string> api_key;
  std::optional<std::string> model;
  std::optional<std::string> served_model_name;
  std::optional<std::string> tokenizer;
  bool skip_tokenizer = false;
  std::chrono::seconds ready_timeout{0};
  std::string request_id_prefix;
  std::string fields;  // Laid over each request.
};

struct TrafficOptions {
  double rate = 0;  // Requests a second; may be infinite, as may the next.
  double burstiness = 1;
  std::optional<int> max_concurrency;
  int warmups = 0;
  uint64_t seed = 0;
  bool show_progress = false;
};

struct MediaShape {
  int height = 0;
  int width = 0;
  int frames = 1;
  double weight = 0;
};

struct MediaMix {
  int fewest = 0;  // In a request.
  int most = 0;
  int most_images = 0;
  int most_videos = 0;
  std::vector<MediaShape> shapes;  // Each has some weight.
};

struct DatasetOptions {
  enum class Kind { kRandom, kRandomMedia, kPrefixRepetition, kShareGpt, kCustom, kCustomImage };

  Kind kind = Kind::kRandom;
  int count = 0;  // 0: all of a custom file.
  uint64_t seed = 0;
  bool shuffle = true;
  std::optional<int> output_tokens;  // Unset: as the file says.

  int input_tokens = 0;  // After the prefix.
  int prefix_tokens = 0;
  int prefixes = 1;
  double input_spread = 0;
  double output_spread = 0;
  MediaMix media;

  std::filesystem::path path;
  bool oversample = true;
  bool embed_media = false;
  bool apply_template = false;
  std::string template_kwargs = "{}";
};

struct ReportOptions {
  std::vector<std::string> metrics;
  std::vector<double> percentiles;
  std::map<std::string, double> goodput_ms;
  bool save = false;
  bool append = false;
  bool detailed = false;
  std::filesystem::path folder;
  std::optional<std::string> file_name;
  std::optional<std::string> label;
  Pairs metadata;
};

struct BenchOptions {
  TargetOptions target;
  TrafficOptions traffic;
  DatasetOptions dataset;
  ReportOptions report;
};

/// Throws cli::UsageError.
BenchOptions read_options(const cli::Settings& settings);

/// The part of `read_options` that concerns prompts.
DatasetOptions read_dataset_options(const cli::Settings& settings, const TargetOptions& target);

}  // namespace foveal::load
