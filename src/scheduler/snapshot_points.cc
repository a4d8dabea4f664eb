#include "scheduler/snapshot_points.h"

#include <algorithm>

namespace foveal {

std::vector<int> snapshot_points(const SchedulerConfig& config, const Sequence& sequence,
                                 const PrefixCache::Hit& hit) {
  if (!config.prefix_caching || config.layout.state_pages() == 0) return {};
  if (sequence.request().params.max_tokens == 0) return {};  // Nothing would vouch for them.
  const Prompt& prompt = sequence.prompt();
  const TokenChain& chain = sequence.chain();
  // A snapshot costs a step and as much memory as thousands of tokens, so it must save this many.
  const int least_gain = config.layout.block_tokens;

  // Where the next turn parts from this one or, if that is unknown, where a repeat would resume.
  const int stable = chain.last_cut(
      std::min(prompt.stable_tokens > 0 ? prompt.stable_tokens : prompt.size(), prompt.size() - 1));
  std::vector<int> candidates = {stable, hit.branch};
  // Images that follow each other closely, like the frames of a clip, count as one.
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
