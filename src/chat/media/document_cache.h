#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>

#include "media/document/document.h"

namespace foveal {

/// An LRU cache of a few open documents, by content key or by a name made from a client's uuid. A
/// file that is sent again is thus not parsed again. Any thread may call it.
class DocumentCache {
 public:
  explicit DocumentCache(uint64_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  /// Returns the document with this key or name, or null.
  std::shared_ptr<const Document> find(const Digest& key);

  /// A document is counted once for each key or name that it has.
  void insert(const Digest& key, std::shared_ptr<const Document> document);

  void clear();

 private:
  struct Entry {
    Digest key;
    std::shared_ptr<const Document> document;
  };

  const uint64_t capacity_bytes_;
  std::mutex mutex_;
  std::list<Entry> entries_;  // Most recently used first.
};

}  // namespace foveal
