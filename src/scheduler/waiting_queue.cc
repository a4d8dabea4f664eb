#include "scheduler/waiting_queue.h"

#include <algorithm>

namespace foveal {
namespace {

// How often one sequence may be deferred: for a shared system prompt, then a shared question.
// Unbounded, sequences would run one by one whenever the cache cannot keep what they wait for.
constexpr int kMaxWaits = 2;

}  // namespace

void WaitingQueue::add(Sequence& sequence) {
  queue_.emplace(turn_of(sequence), &sequence);
  places_.emplace(sequence.arrival(), Place());
}

void WaitingQueue::remove(const Sequence& sequence) {
  if (Claim* claim = places_.at(sequence.arrival()).awaited) std::erase(claim->waiters, &sequence);
  queue_.erase(turn_of(sequence));
  places_.erase(sequence.arrival());
}

bool WaitingQueue::defer(Sequence& sequence, int cached_tokens) {
  Place& place = places_.at(sequence.arrival());
  if (claimed_.empty() || place.waits == kMaxWaits) return false;
  // A second wait must save more than the few tokens that follow a recurrent snapshot.
  const int least_gain = place.waits == 0 ? 1 : prefixes_.layout().block_tokens;
  Claim* claim = claim_on_prefix(sequence, cached_tokens + least_gain);
  for (const Digest& key : items_to_encode(sequence, cached_tokens)) {
    if (!claim) claim = claim_on(key);
  }
  if (!claim) return false;
  claim->waiters.push_back(&sequence);
  place = {.awaited = claim, .waits = place.waits + 1};
  queue_.erase(turn_of(sequence));
  return true;
}

void WaitingQueue::claim(const Sequence& sequence, int cached_tokens) {
  // A request that only scores its prompt never publishes, so there is nothing to wait for.
  if (sequence.request().params.max_tokens == 0) return;
  std::vector<Digest> digests = items_to_encode(sequence, cached_tokens);
  for (const int length : claimable_lengths(sequence, cached_tokens + 1)) {
    digests.push_back(sequence.chain().digest(length));
  }
  Claim& claim = claims_[sequence.arrival()];
  for (const Digest& digest : digests) {
    if (claimed_.emplace(digest, &claim).second) claim.digests.push_back(digest);
  }
}

void WaitingQueue::end_claim(const Sequence& sequence) {
  const auto claim = claims_.find(sequence.arrival());
  if (claim == claims_.end()) return;
  for (const Digest& digest : claim->second.digests) claimed_.erase(digest);
  for (Sequence* waiter : claim->second.waiters) {
    places_.at(waiter->arrival()).awaited = nullptr;
    queue_.emplace(turn_of(*waiter), waiter);
  }
  claims_.erase(claim);
}

WaitingQueue::Claim* WaitingQueue::claim_on(const Digest& digest) const {
  const auto found = claimed_.find(digest);
  return found == claimed_.end() ? nullptr : found->second;
}

WaitingQueue::Claim* WaitingQueue::claim_on_prefix(const Sequence& sequence,
                                                   int least_length) const {
  const TokenChain& chain = sequence.chain();
  for (const int length : claimable_lengths(sequence, least_length)) {
    if (chain.last_cut(std::min(length, sequence.cache_limit())) < least_length) break;
    if (Claim* claim = claim_on(chain.digest(length))) return claim;
  }
  return nullptr;
}

std::vector<int> WaitingQueue::claimable_lengths(const Sequence& sequence, int least_length) const {
  if (!prefixes_.enabled()) return {};
  const int block_tokens = prefixes_.layout().block_tokens;
  std::vector<int> lengths;
  for (int length = sequence.chain().size(); length >= least_length;
       length = (length - 1) / block_tokens * block_tokens) {
    lengths.push_back(length);
  }
  return lengths;
}

std::vector<Digest> WaitingQueue::items_to_encode(const Sequence& sequence,
                                                  int cached_tokens) const {
  std::vector<Digest> keys;
  for (const MediaSpan& span : spans_past(sequence.prompt(), cached_tokens)) {
    const Digest& key = sequence.prompt().media[span.item]->key;
    if (!items_.offers(key)) keys.push_back(key);
  }
  return keys;
}

}  // namespace foveal
