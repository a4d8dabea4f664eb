#include "chat/media_cache.h"

#include <iterator>

namespace foveal {

std::shared_ptr<const MediaItem> MediaCache::find(const Digest& key) {
  const std::lock_guard lock(mutex_);
  const auto place = places_.find(key);
  if (place == places_.end()) return nullptr;
  items_.splice(items_.begin(), items_, place->second);
  return items_.front();
}

void MediaCache::insert(std::shared_ptr<const MediaItem> item) {
  if (item->pixels.size() > capacity_bytes_) return;
  Items evicted;  // Freed after the lock is released.
  const std::lock_guard lock(mutex_);
  if (places_.contains(item->key)) return;
  bytes_ += item->pixels.size();
  items_.push_front(std::move(item));
  places_.emplace(items_.front()->key, items_.begin());
  while (bytes_ > capacity_bytes_) {
    bytes_ -= items_.back()->pixels.size();
    places_.erase(items_.back()->key);
    evicted.splice(evicted.end(), items_, std::prev(items_.end()));
  }
}

}  // namespace foveal
