#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>

#include "text/grammar/grammar.h"

namespace foveal {

/// The grammars used most recently, up to a size. Any thread may call it.
class GrammarCache {
 public:
  using Result = std::shared_ptr<const Grammar>;

  explicit GrammarCache(size_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  /// Null on a miss.
  Result find(const std::string& key);

  /// Replaces what the key had.
  void put(std::string key, Result grammar);

 private:
  struct Entry {
    std::string key;
    Result grammar;
    size_t bytes = 0;
  };
  using Place = std::list<Entry>::iterator;

  void erase(Place place);

  size_t capacity_bytes_;
  std::mutex mutex_;
  std::list<Entry> by_use_;  // The longest unused first.
  std::unordered_map<std::string_view, Place> places_;
  size_t bytes_ = 0;
};

}  // namespace foveal
