#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/sha256.h"

namespace foveal {

/// Which rows of the encoder's output buffer hold which item. An item's rows need not be adjacent.
/// Items that are not pinned are evicted in the order they were unpinned.
///
/// An item is private to the sequence that encoded it until that sequence vouches for it, since a
/// NaN in it shows only in that sequence's logits.
class EncoderCache {
 public:
  /// Names a sequence.
  using Owner = uint64_t;

  struct Entry {
    Digest key{};
    std::vector<int32_t> rows;
    std::optional<Owner> owner;  // Unset once it is vouched for.
    int pins = 0;
    bool dropped = false;                    // It goes with its last pin.
    std::list<Entry*>::iterator idle_place;  // Valid without pins.
  };

  explicit EncoderCache(int rows);

  int pinned_rows() const { return pinned_rows_; }
  /// Whether any sequence could pin the item.
  bool offers(const Digest& key) const;

  /// Null if the item is not there for `owner`. An entry stays valid while it is pinned.
  Entry* pin(const Digest& key, Owner owner);
  /// Finds rows for an item that `owner` will encode, and pins them. Null if pins leave no room.
  Entry* add(const Digest& key, int rows, Owner owner);
  void unpin(Entry& entry);

  /// Offers `owner`'s private copy of the item, if there is one, to all.
  void publish(const Digest& key, Owner owner);
  /// Drops the copy of the item that is private to `owner` or, without one, the copy on offer.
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
