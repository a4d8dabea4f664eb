#include "scheduler/snapshot_points.h"

#include <algorithm>

namespace foveal {

std::vector<int> snapshot_points(const SchedulerConfig& config, const Sequence& sequence,
                                 const PrefixCache::Hit& hit) {
  if (!config.prefix_caching || config.layout.state_pages() == 0) return {};
  if (sequence.request().params.max_tokens == 0) return {};  // It never publishes.
  const Prompt& prompt = sequence.prompt();
  const TokenChain& chain = sequence.chain();
  // A snapshot costs a step and as much memory as thousands of tokens, so skip one that saves less.
  const int least_gain = config.layout.block_tokens;

  // Where the chat's next turn will branch off; if unknown, where a repeat of the prompt resumes.
  const int stable = chain.last_cut(
      std::min(prompt.stable_tokens > 0 ? prompt.stable_tokens : prompt.size(), prompt.size() - 1));
  std::vector<int> candidates = {stable, hit.branch};
  // Snapshot after each image, but once only for close neighbours, such as a video's frames.
  for (size_t index = 0; index < prompt.spans.size(); ++index) {
    const int end = prompt.spans[index].end();
    const bool last = index + 1 == prompt.spans.size();
    if (last || prompt.spans[index + 1].start - end >= least_gain) candidates.push_back(end);
  }
  for (int count = 1; count <= chain.size() / config.snapshot_interval_tokens; ++count) {
    candidates.push_back(chain.last_cut(count * config.snapshot_interval_tokens));
  }
  std::ranges::sort(candidates);

  std::vector<int> points;
  for (const int point : candidates) {
    const int gain = point - (points.empty() ? hit.tokens : points.back());
    if (point < chain.size() && gain >= (point == stable ? 1 : least_gain)) points.push_back(point);
  }
  return points;
}

}  // namespace foveal
