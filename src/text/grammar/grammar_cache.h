#pragma once

#include <functional>
#include <future>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "text/grammar/grammar.h"

namespace foveal {

/// The grammars used most recently, up to a size. Any thread may call it.
class GrammarCache {
 public:
  using Result = std::shared_ptr<const Grammar>;

  explicit GrammarCache(size_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  /// Calls `make` on a miss. Others that ask for the key meanwhile wait for its result or its
  /// error; an error is not kept.
  Result get(const std::string& key, const std::function<Result()>& make);

 private:
  struct Entry {
    std::shared_future<Result> result;
    size_t bytes = 0;                               // 0 until it is made,
    std::list<const std::string*>::iterator place;  // and then it has a place in `by_use_`.
  };

  void keep(const std::string& key, size_t bytes);

  size_t capacity_bytes_;
  std::mutex mutex_;
  std::unordered_map<std::string, Entry> entries_;
  std::list<const std::string*> by_use_;  // Keys, the longest unused first.
  size_t bytes_ = 0;
};

}  // namespace foveal
