#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

namespace foveal {

/// Keeps the values used most recently, up to a total of their `memory_bytes()`. Any thread may
/// call it.
template <class Key, class Value>
class LruCache {
 public:
  explicit LruCache(size_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  /// Null on a miss.
  std::shared_ptr<const Value> find(const Key& key) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(key);
    if (found == entries_.end()) return nullptr;
    by_use_.splice(by_use_.end(), by_use_, found->second.use);
    return found->second.value;
  }

  /// Replaces what the key had.
  void put(Key key, std::shared_ptr<const Value> value) {
    size_t bytes = value->memory_bytes() + sizeof(Key) + sizeof(Entry);
    if constexpr (requires { key.size(); }) bytes += key.size();
    if (bytes > capacity_bytes_) return;  // It would only push out all the others.
    std::list<const Key*> use(1);         // Allocated first, so that a failure changes nothing.
    const std::lock_guard lock(mutex_);
    erase(key);
    const auto added =
        entries_.emplace(std::move(key), Entry{std::move(value), bytes, use.begin()});
    use.front() = &added.first->first;
    by_use_.splice(by_use_.end(), use);
    bytes_ += bytes;
    while (bytes_ > capacity_bytes_) erase(*by_use_.front());
  }

 private:
  struct Entry {
    std::shared_ptr<const Value> value;
    size_t bytes = 0;
    typename std::list<const Key*>::iterator use;
  };

  void erase(const Key& key) {
    const auto found = entries_.find(key);
    if (found == entries_.end()) return;
    bytes_ -= found->second.bytes;
    by_use_.erase(found->second.use);
    entries_.erase(found);
  }

  size_t capacity_bytes_;
  std::mutex mutex_;
  std::map<Key, Entry> entries_;
  std::list<const Key*> by_use_;  // The keys of `entries_`, the least recently used first.
  size_t bytes_ = 0;
};

}  // namespace foveal
