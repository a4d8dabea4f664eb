#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "prompt/media_plan.h"

namespace foveal {

/// An LRU cache of preprocessed images and videos, by content key or by a name made from a client's
/// uuid. It never evicts an item that a request holds: that would free nothing, and no budget would
/// count the item. Any thread may call it.
class MediaCache {
 public:
  explicit MediaCache(uint64_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  /// Returns the item with this key or name, or null.
  std::shared_ptr<const MediaItem> find(const Digest& key);
  void insert(std::shared_ptr<const MediaItem> item);

  /// Makes `name` an alias of `key`, replacing any earlier alias. No item's own key is affected.
  void give_name(const Digest& name, const Digest& key);

  void clear();

 private:
  struct Entry {
    Digest key;
    std::shared_ptr<const MediaItem> item;  // Null for a name,
    Digest named;                           // which stands for this key.

    uint64_t bytes() const;
  };
  using Entries = std::list<Entry>;

  const Entry* touch(const Digest& key);
  void put(Entry entry);

  const uint64_t capacity_bytes_;
  std::mutex mutex_;
  Entries entries_;  // Most recently used first.
  std::unordered_map<Digest, Entries::iterator, DigestHash> places_;
  uint64_t bytes_ = 0;
};

}  // namespace foveal
