#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "prompt/media_plan.h"

namespace foveal {

/// Prepared media by key, and callers' names for it. Past its capacity it drops what was used least
/// recently, but never an item that a request holds: that would free nothing, and the item would
/// be counted nowhere. Any thread may call it.
class MediaCache {
 public:
  explicit MediaCache(uint64_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  /// Takes a key or a name. Null if absent.
  std::shared_ptr<const MediaItem> find(const Digest& key);
  void insert(std::shared_ptr<const MediaItem> item);

  /// Makes `name` stand for the item under `key`, instead of what it stood for. No item's own key
  /// is affected.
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
