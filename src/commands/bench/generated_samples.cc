#include <algorithm>
#include <atomic>
#include <cmath>
#include <functional>
#include <random>

#include "base/parallel.h"
#include "base/random.h"
#include "base/system.h"
#include "cli/usage_error.h"
#include "commands/bench/dataset.h"
#include "commands/bench/noise.h"

namespace foveal::load {
namespace {

using Rng = std::mt19937_64;

int between(Rng& rng, int least, int most) {
  return std::uniform_int_distribution(least, most)(rng);
}

int around(Rng& rng, int middle, double spread) {
  return between(rng, std::floor(middle * (1 - spread)), std::ceil(middle * (1 + spread)));
}

/// Text made of words that are one token each, so that its length is known beforehand.
class Words {
 public:
  explicit Words(const Tokenizer& tokenizer) : tokenizer_(&tokenizer) {
    const auto is_letter = [](char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; };
    const int anchor = count("a");
    for (TokenId id = 0; id < tokenizer.size(); ++id) {
      const std::string_view word = tokenizer.bytes(id);
      if (word.size() > 1 && word[0] == ' ' && std::ranges::all_of(word.substr(1), is_letter) &&
          count(fmt::format("a{0}{0}", word)) == anchor + 2) {
        words_.push_back(word);
      }
    }
    if (words_.empty()) {
      throw LoadError("the tokenizer has no token for a word; use --dataset-name custom");
    }
  }

  int count(std::string_view text) const { return std::ssize(tokenizer_->encode(text, false)); }

  /// `text` with words added until it has `tokens` tokens. A tokenizer may add a token at the
  /// start, or merge across a space, so the count is checked.
  std::string extended(std::string text, int tokens, Rng& rng) const {
    constexpr int kTries = 4;
    const size_t fixed = text.size();
    for (int tries = 0, missing; tries < kTries && (missing = tokens - count(text)) != 0; ++tries) {
      for (; missing > 0; --missing) text += words_[between(rng, 0, std::ssize(words_) - 1)];
      for (; missing < 0 && text.size() > fixed; ++missing) text.resize(text.rfind(' '));
    }
    return text;
  }

 private:
  const Tokenizer* tokenizer_;
  std::vector<std::string_view> words_;
};

std::vector<MediaShape> pick_media(const MediaMix& mix, Rng& rng) {
  std::vector<MediaShape> picked(between(rng, mix.fewest, mix.most));
  int room[] = {mix.most_images, mix.most_videos};
  for (MediaShape& item : picked) {
    std::vector<double> weights(mix.shapes.size());
    std::ranges::transform(mix.shapes, weights.begin(), [&](const MediaShape& shape) {
      return room[shape.frames > 1] > 0 ? shape.weight : 0;
    });
    item = mix.shapes[std::discrete_distribution<size_t>(weights.begin(), weights.end())(rng)];
    --room[item.frames > 1];
  }
  return picked;
}

/// Every request is held in memory before the clock starts.
void require_memory(const DatasetOptions& options) {
  constexpr double kBytesPerToken = 8;
  constexpr double kBytesPerPixel = 0.85;  // Noise, as JPEG in base64.
  double pixels = 0;
  double weights = 0;
  for (const MediaShape& shape : options.media.shapes) {
    pixels += shape.weight * shape.height * shape.width * shape.frames;
    weights += shape.weight;
  }
  const double items = (options.media.fewest + options.media.most) / 2.0;
  const double each = kBytesPerToken * (options.prefix_tokens + options.input_tokens) +
                      (weights > 0 ? kBytesPerPixel * items * pixels / weights : 0);
  const uint64_t free = host_memory().free_bytes;
  if (each * options.count <= free) return;
  throw cli::UsageError(
      "the requests would take about {:.0f} GiB, but {} of memory is free; lower --num-prompts",
      each * options.count / (1 << 30), format_bytes(free));
}

void on_all_cores(int count, const std::function<void(int)>& work) {
  std::atomic<int> next = 0;
  in_parallel(std::min(count, usable_cores()), [&](int) {
    for (int index = next++; index < count; index = next++) work(index);
  });
}

}  // namespace

std::vector<Sample> generate_samples(const DatasetOptions& options, const Tokenizer& tokenizer) {
  using Part = Sample::Part;
  require_memory(options);
  const bool is_grouped = options.kind == DatasetOptions::Kind::kPrefixRepetition;
  // The length of a random prompt includes what the server adds, such as BOS.
  const int added = is_grouped ? 0 : std::ssize(tokenizer.encode("", true));
  const int input_tokens = std::max(0, options.input_tokens - added);
  if (options.prefix_tokens + std::floor(input_tokens * (1 - options.input_spread)) < 1) {
    throw cli::UsageError("these lengths could give an empty prompt; raise {}",
                          is_grouped ? "--prefix-repetition-suffix-len" : "--random-input-len");
  }

  const Words words(tokenizer);
  Rng rng(options.seed);
  std::vector<std::string> prefixes(options.prefixes);
  for (std::string& prefix : prefixes) prefix = words.extended("", options.prefix_tokens, rng);

  const uint64_t key = rng();
  std::vector<Sample> samples(options.count);
  on_all_cores(options.count, [&](int index) {
    Rng own(random_bits(key, index));
    Sample& sample = samples[index];
    sample.prompt_tokens = options.prefix_tokens + around(own, input_tokens, options.input_spread);
    sample.output_tokens = std::max(1, around(own, *options.output_tokens, options.output_spread));
    const std::string& prefix = prefixes[int64_t{index} * options.prefixes / options.count];
    sample.parts.push_back({Part::Kind::kText, words.extended(prefix, sample.prompt_tokens, own)});
    for (const MediaShape& shape : pick_media(options.media, own)) {
      sample.parts.push_back(
          {shape.frames > 1 ? Part::Kind::kVideo : Part::Kind::kImage, noise_url(shape, own())});
    }
  });
  if (is_grouped && options.shuffle) std::ranges::shuffle(samples, rng);
  return samples;
}

}  // namespace foveal::load
