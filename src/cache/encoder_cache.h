#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/sha256.h"

namespace foveal {

/// Tracks which rows of the vision encoder's output buffer hold which image or video. An item's
/// rows need not be adjacent. Unpinned items are evicted in LRU order.
///
/// An item is private to the sequence that encoded it until that sequence publishes it, because a
/// NaN in the item shows only later, in that sequence's logits.
class EncoderCache {
 public:
  /// A sequence's arrival number.
  using Owner = uint64_t;

  struct Entry {
    Digest key{};
    std::vector<int32_t> rows;
    std::optional<Owner> owner;  // Unset once published.
    int pins = 0;
    bool unread = false;   // No step has read it, so it may not be published. `pin` clears this.
    bool dropped = false;  // Evict it when the last pin goes.
    std::list<Entry*>::iterator idle_place;  // Valid while `pins` is 0.
  };

  explicit EncoderCache(int rows);

  int pinned_rows() const { return pinned_rows_; }
  /// Whether the item is published, so that any sequence can pin it.
  bool offers(const Digest& key) const;

  /// Pins and returns `owner`'s own or the published entry, or null. It stays valid while pinned.
  Entry* pin(const Digest& key, Owner owner);
  /// Returns a new pinned entry for `owner` to encode into, or null if too many rows are pinned.
  Entry* add(const Digest& key, int rows, Owner owner);
  void unpin(Entry& entry);

  /// Makes `owner`'s private entry for the item, if it has one, available to all sequences.
  void publish(const Digest& key, Owner owner);
  /// Drops `owner`'s private entry for the item or, without an owner, the published one.
  void drop(const Digest& key, std::optional<Owner> owner);

 private:
  void evict(Entry& entry);

  int capacity_;
  int pinned_rows_ = 0;
  std::vector<int32_t> free_rows_;
  std::unordered_multimap<Digest, Entry, DigestHash> entries_;
  std::list<Entry*> idle_;  // Longest idle first.
};

}  // namespace foveal
