#include "text/grammar/grammar_cache.h"

#include <utility>

namespace foveal {

GrammarCache::Result GrammarCache::find(const std::string& key) {
  const std::lock_guard lock(mutex_);
  const auto found = places_.find(key);
  if (found == places_.end()) return nullptr;
  by_use_.splice(by_use_.end(), by_use_, found->second);
  return found->second->grammar;
}

void GrammarCache::put(std::string key, Result grammar) {
  const size_t bytes = grammar->memory_bytes() + key.size() + sizeof(Entry);
  if (bytes > capacity_bytes_) return;  // It would only push out all the others.
  std::list<Entry> added;
  const Entry& entry = added.emplace_back(Entry{std::move(key), std::move(grammar), bytes});
  const std::lock_guard lock(mutex_);
  if (const auto old = places_.find(entry.key); old != places_.end()) erase(old->second);
  places_.emplace(entry.key, added.begin());
  by_use_.splice(by_use_.end(), added);
  bytes_ += bytes;
  while (bytes_ > capacity_bytes_) erase(by_use_.begin());
}

void GrammarCache::erase(Place place) {
  bytes_ -= place->bytes;
  places_.erase(place->key);
  by_use_.erase(place);
}

}  // namespace foveal
