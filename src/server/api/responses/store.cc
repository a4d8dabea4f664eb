#include "server/api/responses/store.h"

#include <algorithm>
#include <utility>

namespace foveal {

StoredResponse::Text ResponseStore::keep(const std::string& caller, std::string text) {
  constexpr uint64_t kOverheadBytes = 256;
  text.shrink_to_fit();
  const uint64_t bytes = text.size() + kOverheadBytes;
  const auto kept = std::make_shared<const std::string>(std::move(text));
  const std::lock_guard lock(mutex_);
  Shelf& shelf = shelves_[caller];
  shelf.bytes += bytes;
  bytes_ += bytes;
  return {kept.get(), [this, &shelf, bytes, kept](const std::string*) {
            shelf.bytes -= bytes;
            bytes_ -= bytes;
          }};
}

bool ResponseStore::add(const std::string& caller, const std::string& id,
                        std::shared_ptr<StoredResponse> response) {
  const std::lock_guard lock(mutex_);
  Shelf& shelf = shelves_[caller];
  if (shelf.places.contains(id)) return false;
  shelf.places[id] = shelf.entries.emplace(shelf.entries.end(), id, std::move(response));
  return true;
}

std::shared_ptr<StoredResponse> ResponseStore::find(const std::string& caller,
                                                    const std::string& id) {
  const std::lock_guard lock(mutex_);
  Shelf& shelf = shelves_[caller];
  const auto place = shelf.places.find(id);
  if (place == shelf.places.end()) return nullptr;
  shelf.entries.splice(shelf.entries.end(), shelf.entries, place->second);
  return place->second->second;
}

void ResponseStore::erase(const std::string& caller, const std::string& id) {
  const std::lock_guard lock(mutex_);
  Shelf& shelf = shelves_[caller];
  if (const auto place = shelf.places.extract(id)) shelf.entries.erase(place.mapped());
}

bool ResponseStore::make_room(const std::string& caller) {
  if (bytes_ <= capacity_bytes_) return true;
  const std::lock_guard lock(mutex_);
  while (bytes_ > capacity_bytes_) {
    const auto largest = std::ranges::max_element(
        shelves_, {}, [](const auto& named) { return named.second.bytes.load(); });
    if (drop_oldest(largest->second)) continue;
    if (largest->first == caller) return false;
    if (!drop_oldest(shelves_[caller])) break;
  }
  return true;
}

bool ResponseStore::drop_oldest(Shelf& shelf) {
  const auto oldest = std::ranges::find_if(
      shelf.entries, [](const auto& entry) { return entry.second->has_ended(); });
  if (oldest == shelf.entries.end()) return false;
  shelf.places.erase(oldest->first);
  shelf.entries.erase(oldest);
  return true;
}

}  // namespace foveal
