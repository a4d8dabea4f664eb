#include "engine/replica_router.h"

#include <algorithm>
#include <cstring>
#include <ranges>
#include <utility>

#include "scheduler/sequence.h"

namespace foveal {
namespace {

/// A cost is in tokens of prefill. A prompt's own new tokens count twice, since they hold up both
/// itself and the others; so a prompt joins a prefix that is still being computed.
constexpr int64_t kOwnTokenCost = 2;
constexpr int64_t kOpenSequenceCost = 64;

/// However long its prefix, a prompt passes over a replica that leads the least busy one by this
/// many sequences, or by this share of that one's if that is more.
constexpr int64_t kLeadSequences = 4;
constexpr int64_t kLeadDivisor = 4;

/// About 7 MiB for each replica.
constexpr int64_t kMostRecentBlocks = 1 << 17;

}  // namespace

ReplicaRouter::Key::Key(const Prompt& prompt) : tokens(prompt.size()) {
  const TokenChain chain = chain_of(prompt, kBlockTokens);
  for (int end = kBlockTokens; end <= tokens; end += kBlockTokens) {
    const Digest digest = chain.digest(end);
    std::memcpy(&blocks.emplace_back(), digest.data(), sizeof(uint64_t));
  }
}

int ReplicaRouter::RecentBlocks::count_leading(std::span<const uint64_t> blocks) const {
  const auto is_here = [&](uint64_t block) { return places_.contains(block); };
  return static_cast<int>(std::ranges::find_if_not(blocks, is_here) - blocks.begin());
}

void ReplicaRouter::RecentBlocks::add(std::span<const uint64_t> blocks) {
  // Backwards, so that a prefix is forgotten from its end, as in the cache.
  for (const uint64_t block : blocks | std::views::take(capacity_) | std::views::reverse) {
    if (const auto place = places_.find(block); place != places_.end()) {
      by_age_.splice(by_age_.end(), by_age_, place->second);
    } else {
      places_.emplace(block, by_age_.insert(by_age_.end(), block));
    }
  }
  for (; by_age_.size() > capacity_; by_age_.pop_front()) places_.erase(by_age_.front());
}

void ReplicaRouter::RecentBlocks::clear() {
  by_age_.clear();
  places_.clear();
}

int ReplicaRouter::Replica::new_tokens_of(const Key& key) const {
  return key.tokens - recent.count_leading(key.blocks) * kBlockTokens;
}

ReplicaRouter::ReplicaRouter(std::span<const int64_t> cache_tokens) {
  replicas_.reserve(cache_tokens.size());
  for (const int64_t tokens : cache_tokens) {
    replicas_.push_back({RecentBlocks(std::min(tokens / kBlockTokens, kMostRecentBlocks))});
  }
}

ReplicaRouter::Route ReplicaRouter::route(const Key& key, int sequences,
                                          std::optional<int> pinned) {
  const int index = pinned ? *pinned : cheapest(key);
  Replica& replica = replicas_.at(index);
  const int new_tokens = replica.new_tokens_of(key);
  replica.recent.add(key.blocks);
  replica.sequences += sequences;
  replica.new_tokens += new_tokens;
  replica.last_turn = ++turn_;
  return {index, new_tokens};
}

void ReplicaRouter::release(int replica, int sequences, int new_tokens) {
  replicas_[replica].sequences -= sequences;
  replicas_[replica].new_tokens -= new_tokens;
}

void ReplicaRouter::forget(int replica) { replicas_[replica].recent.clear(); }

int ReplicaRouter::cheapest(const Key& key) const {
  const int64_t fewest = std::ranges::min_element(replicas_, {}, &Replica::sequences)->sequences;
  const int64_t too_many = fewest + std::max(kLeadSequences, fewest / kLeadDivisor);
  int best = 0;
  std::optional<std::pair<int64_t, int64_t>> lowest;
  for (int i = 0; i < std::ssize(replicas_); ++i) {
    const Replica& replica = replicas_[i];
    if (replica.sequences >= too_many) continue;
    const int64_t cost = kOwnTokenCost * replica.new_tokens_of(key) + replica.new_tokens +
                         kOpenSequenceCost * replica.sequences;
    const std::pair rank(cost, replica.last_turn);  // Equals take turns.
    if (lowest && rank >= *lowest) continue;
    lowest = rank;
    best = i;
  }
  return best;
}

}  // namespace foveal
