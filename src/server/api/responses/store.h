#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "server/api/responses/stored_response.h"

namespace foveal {

/// The responses kept under VLLM_ENABLE_RESPONSES_API_STORE. Each caller, which is an API key, sees
/// only its own. When the store is full, the caller that holds the most loses its least recently
/// used response. Any thread may call it, and it must outlive the responses.
class ResponseStore {
 public:
  explicit ResponseStore(uint64_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  /// The most that one conversation may take, so that it cannot push all others out.
  uint64_t max_conversation_bytes() const { return capacity_bytes_ / 2; }

  /// Returns `text`, which counts against the store for as long as it lives. The turns of a
  /// conversation share their texts in this way.
  StoredResponse::Text keep(const std::string& caller, std::string text);

  /// Returns false, and adds nothing, if the caller has a response of that id.
  bool add(const std::string& caller, const std::string& id,
           std::shared_ptr<StoredResponse> response);

  /// Null if there is none.
  std::shared_ptr<StoredResponse> find(const std::string& caller, const std::string& id);
  void erase(const std::string& caller, const std::string& id);

  /// Drops ended responses until the store fits. Returns false if it cannot, and running responses
  /// of `caller` are the most of what is left.
  bool make_room(const std::string& caller);

 private:
  struct Shelf {
    using Entries = std::list<std::pair<std::string, std::shared_ptr<StoredResponse>>>;

    std::atomic<uint64_t> bytes = 0;
    Entries entries;  // Least recently used first.
    std::map<std::string, Entries::iterator> places;
  };

  static bool drop_oldest(Shelf& shelf);

  const uint64_t capacity_bytes_;
  std::atomic<uint64_t> bytes_ = 0;
  std::mutex mutex_;
  std::map<std::string, Shelf> shelves_;  // By caller.
};

}  // namespace foveal
