#include "chat/media/media_cache.h"

#include <iterator>

namespace foveal {

uint64_t MediaCache::Entry::bytes() const {
  constexpr uint64_t kNameBytes = 256;  // Including its list and map nodes.
  if (!item) return kNameBytes;
  uint64_t total = item->pixels.size() + (item->source ? item->source->file_bytes() : 0);
  for (const MediaItem& piece : item->pieces) total += piece.pixels.size();
  return total;
}

std::shared_ptr<const MediaItem> MediaCache::find(const Digest& key) {
  const std::lock_guard lock(mutex_);
  const Entry* entry = touch(key);
  if (entry && !entry->item) entry = touch(entry->named);
  return entry ? entry->item : nullptr;
}

void MediaCache::insert(std::shared_ptr<const MediaItem> item) {
  const Digest key = item->key;
  put({.key = key, .item = std::move(item)});
}

void MediaCache::give_name(const Digest& name, const Digest& key) {
  put({.key = name, .named = key});
}

void MediaCache::clear() {
  Entries dropped;  // Freed after the lock is released.
  const std::lock_guard lock(mutex_);
  dropped.swap(entries_);
  places_.clear();
  bytes_ = 0;
}

const MediaCache::Entry* MediaCache::touch(const Digest& key) {
  const auto place = places_.find(key);
  if (place == places_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, place->second);
  return &entries_.front();
}

void MediaCache::put(Entry entry) {
  if (entry.bytes() > capacity_bytes_) return;
  Entries evicted;  // Freed after the lock is released.
  const std::lock_guard lock(mutex_);
  if (const auto place = places_.find(entry.key); place != places_.end()) {
    place->second->named = entry.named;
    touch(entry.key);
    return;
  }
  bytes_ += entry.bytes();
  entries_.push_front(std::move(entry));
  places_.emplace(entries_.front().key, entries_.begin());
  const auto added = entries_.begin();
  while (bytes_ > capacity_bytes_) {  // Ends, at worst, by evicting the new entry.
    const auto last = std::prev(entries_.end());
    if (last != added && last->item.use_count() > 1) {
      entries_.splice(entries_.begin(), entries_, last);
      continue;
    }
    bytes_ -= last->bytes();
    places_.erase(last->key);
    evicted.splice(evicted.end(), entries_, last);
  }
}

}  // namespace foveal
