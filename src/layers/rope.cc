#include "layers/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>
#include <utility>

namespace foveal {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

/// Frequencies are rounded to float32 where transformers rounds: at position 100,000 a last bit is
/// 0.006 radians.
std::vector<float> base_frequencies(int channels, double theta) {
  std::vector<float> frequencies;
  for (int channel = 0; channel + 1 < channels; channel += 2) {
    const float exponent = static_cast<float>(channel) / static_cast<float>(channels);
    frequencies.push_back(1.0f / static_cast<float>(std::pow(theta, double{exponent})));
  }
  return frequencies;
}

double positive(const Config& config, const char* key, std::optional<double> fallback = {}) {
  const double value = config.number(key, fallback);
  if (value <= 0) config.refuse(key, "it must be above 0");
  return value;
}

const char* kind_key(const Config& settings) {
  return settings.has("rope_type") ? "rope_type" : "type";
}

bool is_unscaled(const std::string& kind) { return kind == "default" || kind == "mrope"; }

std::string kind_of(const Config& settings) {
  std::string kind = settings.text(kind_key(settings), "default");
  if (const std::string older = settings.text("type", kind); older != kind && !is_unscaled(older)) {
    settings.refuse("type", "rope_type names another kind; keep one of the two");
  }
  return kind;
}

/// The level of `config` that gives `key`: its rope settings, or else itself.
Config rope_source(const Config& config, const char* key) {
  Config settings = rope_settings(config);
  if (settings.has(key)) return settings;
  return config;
}

/// Throws if `rope_scaling` hides a `key` of `rope_parameters` that differs from the `used` value.
void require_not_hidden(const Config& config, const char* key, const std::vector<double>& used) {
  const Config parameters = config.child("rope_parameters");
  if (rope_settings(config).has(key) || parameters.numbers(key, used) == used) return;
  parameters.refuse(key,
                    "rope_scaling takes the place of rope_parameters, as in transformers, and "
                    "would lose this; copy it there, or move the scaling into rope_parameters");
}

double read_rope_number(const Config& config, const char* key, double fallback) {
  const double value = positive(rope_source(config, key), key, fallback);
  require_not_hidden(config, key, {value});
  return value;
}

/// Interpolates between a frequency (`amount` 0) and that frequency divided by `factor` (1).
void slow(float& frequency, double factor, double amount) {
  amount = std::clamp(amount, 0.0, 1.0);
  frequency = static_cast<float>(frequency / factor * amount + frequency * (1 - amount));
}

int trained_length(const Config& settings, const Config& decoder) {
  constexpr const char* kKey = "original_max_position_embeddings";
  if (decoder.has(kKey)) return decoder.size(kKey);
  return settings.has(kKey) ? settings.size(kKey) : decoder.size("max_position_embeddings");
}

void scale_as_llama3(Rope& rope, const Config& settings, int trained) {
  const double factor = positive(settings, "factor");
  const double low = positive(settings, "low_freq_factor");
  const double high = positive(settings, "high_freq_factor");
  for (float& frequency : rope.frequencies) {
    const double turns = trained * frequency / kTurn;
    slow(frequency, factor, high > low ? (high - turns) / (high - low) : turns < low);
  }
}

double yarn_factor(const Config& settings, const Config& decoder) {
  if (settings.has("factor")) return positive(settings, "factor");
  return static_cast<double>(decoder.size("max_position_embeddings")) /
         trained_length(settings, decoder);
}

void scale_as_yarn(Rope& rope, const Config& settings, const Config& decoder, double theta) {
  const double factor = yarn_factor(settings, decoder);
  const auto magnitude = [&](double weight) {
    return factor > 1 ? 0.1 * weight * std::log(factor) + 1 : 1;
  };
  const double above = settings.number("mscale", 0);
  const double below = settings.number("mscale_all_dim", 0);
  rope.magnitude = static_cast<float>(settings.number(
      "attention_factor",
      above != 0 && below != 0 ? magnitude(above) / magnitude(below) : magnitude(1)));

  // The pairs between these two make from beta_fast to beta_slow turns over the trained length.
  const double pairs = static_cast<double>(rope.frequencies.size());
  const auto pair_making = [&](double turns) {
    return pairs * std::log(trained_length(settings, decoder) / (turns * kTurn)) / std::log(theta);
  };
  double first = pair_making(positive(settings, "beta_fast", 32));
  double last = pair_making(positive(settings, "beta_slow", 1));
  if (settings.flag("truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  const double ramp = last == first ? 0.001 : last - first;
  for (int pair = 0; pair < pairs; ++pair) {
    slow(rope.frequencies[pair], factor, (pair - first) / ramp);
  }
}

}  // namespace

Config rope_settings(const Config& config) {
  Config scaling = config.child("rope_scaling");
  if (scaling.keys().empty()) return config.child("rope_parameters");
  return scaling;
}

double read_rope_theta(const Config& config, double fallback) {
  return read_rope_number(config, "rope_theta", fallback);
}

int read_rotated_channels(const Config& decoder, int head_size, double default_share) {
  constexpr const char* kKey = "partial_rotary_factor";
  const double shard = read_rope_number(decoder, kKey, default_share);
  if (shard > 1) rope_source(decoder, kKey).refuse(kKey, "it must be at most 1");
  return static_cast<int>(head_size * shard);
}

std::vector<int> read_mrope_sections(const Config& decoder, std::vector<int> fallback,
                                     bool interleaved) {
  constexpr const char* kKey = "mrope_section";
  const Config settings = rope_settings(decoder);
  settings.require("mrope_interleaved", interleaved ? "true" : "false",
                   "this family has one order of the three axes");
  std::vector<int> sections = settings.integers(kKey, std::move(fallback));
  require_not_hidden(decoder, kKey, std::vector<double>(sections.begin(), sections.end()));
  if (sections.size() != 3) settings.refuse(kKey, "it must have three entries");
  return sections;
}

double read_axial_theta(const Config& vision, double fallback) {
  const Config settings = rope_settings(vision);
  if (const std::string kind = kind_of(settings); kind != "default" && kind != "axial") {
    settings.refuse(kind_key(settings), "a vision tower's rope is axial, without scaling");
  }
  return read_rope_theta(vision, fallback);
}

Rope read_rope(const Config& decoder, int head_size, double default_theta) {
  return make_rope(rope_settings(decoder), decoder, head_size,
                   read_rope_theta(decoder, default_theta));
}

Rope make_rope(const Config& settings, const Config& decoder, int head_size, double default_theta) {
  settings.require("rope_dim", "null", "the model's family decides how many channels rotate");
  settings.require("use_fope", "false", "foveal has no Fourier position embedding");
  const double theta = positive(settings, "rope_theta", default_theta);
  Rope rope{.frequencies = base_frequencies(head_size, theta)};
  rope.axes.resize(rope.frequencies.size());

  const std::string kind = kind_of(settings);
  if (kind == "linear") {
    for (float& frequency : rope.frequencies) slow(frequency, positive(settings, "factor"), 1);
  } else if (kind == "llama3") {
    scale_as_llama3(rope, settings, trained_length(settings, decoder));
  } else if (kind == "yarn") {
    scale_as_yarn(rope, settings, decoder, theta);
  } else if (!is_unscaled(kind)) {
    settings.refuse(kind_key(settings), "foveal has default, linear, llama3 and yarn");
  }
  return rope;
}

Rope proportional_rope(const Config& settings, int head_size) {
  constexpr const char* kKey = "partial_rotary_factor";
  const double share = positive(settings, kKey, 1);
  if (share > 1) settings.refuse(kKey, "it must be at most 1");
  Rope rope{.frequencies = base_frequencies(head_size, positive(settings, "rope_theta"))};
  rope.axes.resize(rope.frequencies.size());
  for (float& frequency : rope.frequencies) slow(frequency, positive(settings, "factor", 1), 1);
  std::fill(rope.frequencies.begin() + static_cast<int>(share * head_size / 2),
            rope.frequencies.end(), 0);
  return rope;
}

int read_context_length(const Config& decoder, int default_length) {
  const Config settings = rope_settings(decoder);
  const std::string kind = kind_of(settings);
  double length = decoder.size("max_position_embeddings", default_length);
  if (kind == "linear") length *= positive(settings, "factor");
  if (kind == "yarn") length = trained_length(settings, decoder) * yarn_factor(settings, decoder);
  return static_cast<int>(std::clamp<double>(length, 1, Config::kLargestSize));
}

void interleave_axes(Rope& rope, std::span<const int, 3> sections) {
  for (int pair = 0; pair < std::ssize(rope.axes); ++pair) {
    const int axis = pair % 3;
    rope.axes[pair] = pair / 3 < sections[axis] ? axis : 0;
  }
}

Rope axial_rope(int head_size, double theta) {
  Rope rope;
  for (const uint8_t axis : {1, 2}) {
    for (const float frequency : base_frequencies(head_size / 2, theta)) {
      rope.frequencies.push_back(frequency);
      rope.axes.push_back(axis);
    }
  }
  return rope;
}

}  // namespace foveal
