#include "backends/cpu/logits.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

namespace foveal::cpu {
namespace {

constexpr float kLowest = std::numeric_limits<float>::lowest();

/// Above -log(-log(u)) for the largest u that random_uniform gives.
constexpr double kLargestNoise = 16.7;

/// Tokens this far below the likeliest lie outside any nucleus.
constexpr float kNegligibleGap = 64;

float just_above(float logit) { return std::nextafter(logit, INFINITY); }

bool likelier(const TokenLogprob& a, const TokenLogprob& b) {
  return a.logprob != b.logprob ? a.logprob > b.logprob : a.token < b.token;
}

/// At least -log(-log(u)), without a logarithm: -log(u) exceeds 1 - u, and so its power of two.
double noise_bound(float uniform) {
  const int exponent = (std::bit_cast<int32_t>(1 - uniform) >> 23) - 127;
  return -exponent * std::numbers::ln2;
}

}  // namespace

Logits::Logits(const Kernels& kernels, std::span<const float> values, TokenLogprob* scratch)
    : kernels_(kernels),
      values_(values),
      scratch_(scratch),
      summary_(kernels.summarize(values.data(), std::ssize(values))) {}

template <class Visit>
void Logits::for_each_from(const float& floor, const Visit& visit) const {
  constexpr int kRun = 512;
  int32_t indices[kRun + kPanel];
  for (int first = 0; first < std::ssize(values_); first += kRun) {
    const int count = std::min<int>(kRun, std::ssize(values_) - first);
    const int listed = kernels_.list_from(floor, &values_[first], count, indices);
    for (int i = 0; i < listed; ++i) visit(first + indices[i]);
  }
}

std::span<TokenLogprob> Logits::largest(int count) const {
  float floor = -INFINITY;
  int held = 0;
  const auto keep_largest = [&] {
    std::nth_element(scratch_, scratch_ + count - 1, scratch_ + held, likelier);
    held = count;
    floor = just_above(scratch_[count - 1].logprob);  // Later tokens lose ties.
  };
  for_each_from(floor, [&](TokenId token) {
    scratch_[held++] = {token, values_[token]};
    if (held == 2 * count + 64) keep_largest();
  });
  count = std::min(count, held);  // Biases that overflow can leave NaN, which is never listed.
  keep_largest();
  return {scratch_, scratch_ + count};
}

double Logits::mass_from(float floor, float temperature) const {
  return kernels_.mass_from(floor, values_.data(), std::ssize(values_), summary_.largest,
                            std::min(1 / temperature, -kLowest));
}

TokenId Logits::draw(const SampleRow& row, float floor) const {
  const double sharpness = 1.0 / row.temperature;
  TokenId winner = 0;
  double best = -INFINITY;
  for_each_from(floor, [&](TokenId token) {
    const double logit = (double{values_[token]} - summary_.largest) * sharpness;
    const float uniform = row.noise(token);
    if (logit + noise_bound(uniform) <= best) return;
    const double score = logit - std::log(-std::log(double{uniform}));
    if (score <= best) return;
    winner = token;
    best = score;
    const double hopeless = summary_.largest + (best - kLargestNoise) * row.temperature;
    floor = std::max<double>(floor, hopeless);
  });
  return winner;
}

float Logits::floor_of(const SampleRow& row) const {
  float floor = kLowest;
  if (row.min_p > 0) floor = summary_.largest + row.temperature * std::log(double{row.min_p});
  if (row.top_k > 0 && row.top_k < std::ssize(values_)) {
    floor = std::max(floor, largest(row.top_k).back().logprob);
  }
  return floor;
}

float Logits::least_kept(const SampleRow& row) const {
  const float floor = floor_of(row);
  if (row.top_p >= 1) return floor;
  const double nucleus = row.top_p * mass_from(floor, row.temperature);
  float low = std::max(floor, summary_.largest - kNegligibleGap * row.temperature);
  float high = just_above(summary_.largest);
  for (;;) {
    const float middle = low + (high - low) / 2;
    if (!(low < middle && middle < high)) return low;
    (mass_from(middle, row.temperature) >= nucleus ? low : high) = middle;
  }
}

TokenId Logits::choose(const SampleRow& row) const {
  if (row.temperature == 0 || !std::isfinite(summary_.largest)) {
    TokenId first = -1;
    for_each_from(summary_.largest, [&](TokenId token) { first = first < 0 ? token : first; });
    return std::max(first, 0);
  }
  float floor = floor_of(row);
  TokenId winner = draw(row, floor);
  if (row.top_p >= 1) return winner;

  // A winner that top_p keeps also wins among the kept alone. One that it drops rules out all that
  // are no likelier, which on average halves the probability that is left.
  const double nucleus = row.top_p * mass_from(floor, row.temperature);
  while (values_[winner] >= floor && values_[winner] < summary_.largest) {
    floor = just_above(values_[winner]);
    if (mass_from(floor, row.temperature) < nucleus) break;
    winner = draw(row, floor);
  }
  return winner;
}

void Logits::report(bool normalize, SampleResult& result, std::span<TokenLogprob> top) const {
  const double normalizer = normalize ? summary_.largest + std::log(mass_from(kLowest, 1)) : 0;
  result.logprob = values_[result.token] - normalizer;
  result.rank = 1;
  for_each_from(just_above(values_[result.token]), [&](TokenId /*token*/) { ++result.rank; });
  if (top.empty()) return;
  const std::span<TokenLogprob> likeliest = largest(std::ssize(top));
  std::sort(likeliest.begin(), likeliest.end(), likelier);
  for (size_t i = 0; i < likeliest.size(); ++i) {
    top[i] = {likeliest[i].token, static_cast<float>(likeliest[i].logprob - normalizer)};
  }
}

}  // namespace foveal::cpu
