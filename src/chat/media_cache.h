#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "prompt/media_plan.h"

namespace foveal {

/// Prepared media by key. Past its capacity it drops what was used least recently. Any thread may
/// call it.
class MediaCache {
 public:
  explicit MediaCache(uint64_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  /// Null if absent.
  std::shared_ptr<const MediaItem> find(const Digest& key);
  void insert(std::shared_ptr<const MediaItem> item);

 private:
  using Items = std::list<std::shared_ptr<const MediaItem>>;

  const uint64_t capacity_bytes_;
  std::mutex mutex_;
  Items items_;  // Most recently used first.
  std::unordered_map<Digest, Items::iterator, DigestHash> places_;
  uint64_t bytes_ = 0;
};

}  // namespace foveal
