#include "text/grammar/grammar_cache.h"

namespace foveal {

GrammarCache::Result GrammarCache::get(const std::string& key,
                                       const std::function<Result()>& make) {
  std::promise<Result> promise;
  std::unique_lock lock(mutex_);
  const auto [found, added] = entries_.try_emplace(key);
  Entry& entry = found->second;
  if (added) entry.result = promise.get_future();
  if (entry.bytes > 0) by_use_.splice(by_use_.end(), by_use_, entry.place);
  const std::shared_future<Result> result = entry.result;
  lock.unlock();
  if (!added) return result.get();

  try {
    Result grammar = make();
    keep(key, grammar->memory_bytes() + key.size() + sizeof(Entry));
    promise.set_value(std::move(grammar));
  } catch (...) {
    promise.set_exception(std::current_exception());
    lock.lock();
    entries_.erase(key);
  }
  return result.get();
}

void GrammarCache::keep(const std::string& key, size_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto own = entries_.find(key);
  own->second.place = by_use_.insert(by_use_.end(), &own->first);
  own->second.bytes = bytes;
  bytes_ += bytes;
  while (bytes_ > capacity_bytes_) {
    const auto oldest = entries_.find(*by_use_.front());
    bytes_ -= oldest->second.bytes;
    by_use_.pop_front();
    entries_.erase(oldest);
  }
}

}  // namespace foveal
