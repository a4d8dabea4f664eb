#include "chat/media/document_cache.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace foveal {

std::shared_ptr<const Document> DocumentCache::find(const Digest& key) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(entries_, key, &Entry::key);
  if (found == entries_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found);
  return found->document;
}

void DocumentCache::insert(const Digest& key, std::shared_ptr<const Document> document) {
  constexpr size_t kMostEntries = 256;
  if (document->held_bytes() > capacity_bytes_) return;
  std::list<Entry> evicted;  // Closed after the lock is released.
  const std::lock_guard lock(mutex_);
  if (const auto old = std::ranges::find(entries_, key, &Entry::key); old != entries_.end()) {
    evicted.splice(evicted.end(), entries_, old);
  }
  entries_.push_front({key, std::move(document)});
  uint64_t bytes = 0;
  for (const Entry& entry : entries_) bytes += entry.document->held_bytes();
  while (bytes > capacity_bytes_ || entries_.size() > kMostEntries) {
    bytes -= entries_.back().document->held_bytes();
    evicted.splice(evicted.end(), entries_, std::prev(entries_.end()));
  }
}

void DocumentCache::clear() {
  std::list<Entry> dropped;  // Closed after the lock is released.
  const std::lock_guard lock(mutex_);
  dropped.swap(entries_);
}

}  // namespace foveal
