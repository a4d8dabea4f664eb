#pragma once

#include <climits>
#include <functional>
#include <vector>

#include "tests/backends/harness.h"

namespace foveal {

/// Scaled scores have about this deviation: enough that a few keys stand out, so that one key too
/// many or too few moves the result.
inline constexpr float kScoreDeviation = 1.5f;

/// The sequence of a padding row.
inline constexpr int kPadding = -1;

/// One sequence's new tokens in a step.
struct Chunk {
  int sequence = 0;
  int tokens = 1;
  int image_first = 0;  // These of the chunk's tokens see each other.
  int image_tokens = 0;
  int rejected = 0;  // Its last tokens, which the sequence's next chunk replaces.
};

using Step = std::vector<Chunk>;

/// What each step is also run with, by `try_run_fused`.
enum class Fused { kNothing, kRounding, kGatesAndRounding };

/// A layer and the steps that it runs. The spec's bounds are filled in from the steps.
struct Scenario {
  PagedAttention::Spec spec;
  std::vector<Step> steps;
  Layout layout = Layout::kContiguous;
  int first_position = 0;
  int checked_every = 1;  // The reference attends for every such row, and the last of each chunk.
  bool captured = false;  // Steps of equal counts replay one graph, where there are graphs.
  std::function<void(int step, Table& qkv)> edit;  // Changes a step's random inputs.
  Fused fused = Fused::kNothing;
  bool expects_nan = false;            // Some outputs are NaN: the same ones as the reference's.
  int first_verifying_step = INT_MAX;  // From this one on, steps verify drafts.
};

float scale_for(const Heads& heads, float score_deviation = kScoreDeviation);

/// A rope whose pairs take the first `axes` axes in turn.
Rope make_rope(int pairs, int axes = 1, Rope::Pairing pairing = Rope::Pairing::kHalves);

/// The scenario with an FP8 cache. Its rope then only scales, which is exact: the last bit of a
/// sine could otherwise decide between two codes an eighth apart.
Scenario with_fp8_cache(Scenario scenario);

/// Runs the steps on both back ends, over shuffled pages of an arena full of NaN.
void check_scenario(Backend& tested, Backend& reference, const Scenario& scenario);

void check_segments(Backend& tested, Backend& reference, SegmentAttention::Spec spec,
                    const std::vector<int>& lengths, Layout layout = Layout::kContiguous);

}  // namespace foveal
