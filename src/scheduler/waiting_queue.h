#pragma once

#include <cstdint>
#include <map>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/sha256.h"
#include "cache/encoder_cache.h"
#include "cache/prefix_cache.h"
#include "scheduler/sequence.h"

namespace foveal {

/// The sequences that are not running, by priority and then in the order of arrival.
///
/// A running sequence *claims* the prefixes and images that it is about to compute. One that needs
/// the same is *deferred*: it leaves the queue until the claim ends, and then finds them cached.
class WaitingQueue {
 public:
  WaitingQueue(const PrefixCache& prefixes, const EncoderCache& items)
      : prefixes_(prefixes), items_(items) {}

  int size() const { return static_cast<int>(places_.size()); }
  int deferred() const { return size() - static_cast<int>(queue_.size()); }
  /// The next sequence to admit, or null. It is never a deferred one.
  Sequence* front() const { return queue_.empty() ? nullptr : queue_.begin()->second; }

  void add(Sequence& sequence);
  void remove(const Sequence& sequence);

  /// Returns true, and defers it, if another has claimed what it needs past `cached_tokens`.
  bool defer(Sequence& sequence, int cached_tokens);

  /// Claims what a newly admitted sequence will compute past `cached_tokens`.
  void claim(const Sequence& sequence, int cached_tokens);
  /// Ends the sequence's claim, if any, and requeues those that were deferred on it.
  void end_claim(const Sequence& sequence);

 private:
  struct Claim {
    std::vector<Digest> digests;
    std::vector<Sequence*> waiters;
  };

  struct Place {
    Claim* awaited = nullptr;
    int waits = 0;
  };

  using Turn = std::pair<int64_t, uint64_t>;

  static Turn turn_of(const Sequence& one) { return {one.priority(), one.arrival()}; }
  Claim* claim_on(const Digest& digest) const;
  Claim* claim_on_prefix(const Sequence& sequence, int least_length) const;
  /// Returns the sequence's length, then each block boundary below it, down to `least_length`.
  std::vector<int> claimable_lengths(const Sequence& sequence, int least_length) const;
  std::vector<Digest> items_to_encode(const Sequence& sequence, int cached_tokens) const;

  const PrefixCache& prefixes_;
  const EncoderCache& items_;
  std::map<Turn, Sequence*> queue_;
  // These two are keyed by arrival.
  std::unordered_map<uint64_t, Place> places_;
  std::unordered_map<uint64_t, Claim> claims_;
  std::unordered_map<Digest, Claim*, DigestHash> claimed_;
};

}  // namespace foveal
