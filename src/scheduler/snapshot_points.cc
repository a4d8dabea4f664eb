// A recurrent state cannot be cut back, so a prompt resumes only where an earlier one took a
// snapshot. Each costs a step, and as much memory as thousands of tokens. Some places are certain
// to be of use; the others are guesses, which get a bounded share of the cache.

#include "scheduler/snapshot_points.h"

#include <algorithm>

namespace foveal {
namespace {

constexpr int kMostGuesses = 32;     // In one prompt.
constexpr int kPagesPerGuessed = 8;  // One prompt's guesses take at most 1/8 of the pages.
constexpr int kLeastStride = 512;
/// The lengths of a question that may follow a shared text in the same message.
constexpr int kQuestionTokens[] = {128, 512, 2048};

struct SnapshotCandidate {
  int length = 0;
  int least_gain = 0;  // It is skipped if it lies closer than this to the snapshot before it.

  auto operator<=>(const SnapshotCandidate&) const = default;
};

/// Adds the places where an agent's next prompt is likely to part from this one: after the system
/// prompt, before a message that may be edited, and before a final question. Returns the longest
/// stretch to leave without a snapshot.
int add_guesses(const SchedulerConfig& config, const Prompt& prompt, int start, int stable,
                std::vector<SnapshotCandidate>& candidates) {
  const int most =
      std::min(kMostGuesses, config.pages / kPagesPerGuessed / config.layout.state_pages());
  if (most == 0) return prompt.size();
  // Chunks of under 1/32 of a step would leave the device waiting for its weights.
  const int least = std::max(config.layout.block_tokens, config.max_step_tokens / 32);
  const int spacing = std::max(least, (stable - start) / most);

  // The token that opens the reply opens every turn. The first turn is the system prompt.
  bool has_first_turn = start > 0;
  for (int index = start; index < prompt.stable_tokens - 1; ++index) {
    if (prompt.tokens[index] != prompt.tokens[prompt.stable_tokens - 1]) continue;
    candidates.push_back({index + 1, has_first_turn ? spacing : config.layout.block_tokens});
    has_first_turn |= index + 1 >= config.layout.block_tokens;
  }
  // These guesses are the least sure, and every long prompt pays a step for each. That reads all
  // of an MoE's weights again, so each must stand to save half of a full step.
  const int least_saving = std::max(spacing, config.max_step_tokens / 2);
  for (const int tokens : kQuestionTokens) {
    if (stable - tokens <= start) continue;
    candidates.push_back({stable - tokens, std::max(least_saving, 2 * std::max(tokens, least))});
  }
  // A prompt is cut into steps of this size in any case.
  return std::max({spacing, config.max_step_tokens, kLeastStride});
}

}  // namespace

std::vector<int> snapshot_points(const SchedulerConfig& config, const Sequence& sequence,
                                 const PrefixCache::Hit& hit) {
  if (!config.prefix_caching || config.layout.state_pages() == 0) return {};
  if (sequence.request().params.max_tokens == 0) return {};  // It never publishes.
  const Prompt& prompt = sequence.prompt();
  const TokenChain& chain = sequence.chain();
  const int block = config.layout.block_tokens;

  // Where the chat's next turn will branch off; if unknown, where a repeat of the prompt resumes.
  const int stable = chain.last_cut(
      std::min(prompt.stable_tokens > 0 ? prompt.stable_tokens : prompt.size(), prompt.size() - 1));
  std::vector<SnapshotCandidate> candidates = {{stable, 1}, {hit.branch, block}};
  // Snapshot after each image, but once only for close neighbours, such as a video's frames.
  for (size_t index = 0; index < prompt.spans.size(); ++index) {
    const int end = prompt.spans[index].end();
    const bool last = index + 1 == prompt.spans.size();
    if (last || prompt.spans[index + 1].start - end >= block) candidates.push_back({end, block});
  }
  for (int count = 1; count <= chain.size() / config.snapshot_interval_tokens; ++count) {
    candidates.push_back({count * config.snapshot_interval_tokens, block});
  }
  const int stride = add_guesses(config, prompt, hit.tokens, stable, candidates);
  std::ranges::sort(candidates);

  std::vector<int> points;
  const auto consider = [&](int length, int least_gain) {
    if (length >= chain.size()) return;
    const int point = chain.last_cut(length);
    if (point - (points.empty() ? hit.tokens : points.back()) >= least_gain)
      points.push_back(point);
  };
  for (const auto& [length, least_gain] : candidates) {
    const int from = points.empty() ? hit.tokens : points.back();
    for (int filler = from + stride; filler + stride / 2 <= length; filler += stride) {
      consider(filler, stride / 2);
    }
    consider(length, least_gain);
  }
  return points;
}

}  // namespace foveal
