#include "cache/encoder_cache.h"

#include <algorithm>

#include "base/error.h"

namespace foveal {
namespace {

/// Returns the live entry for `key` with this owner (unset: the published one), or null.
auto* find_in(auto& entries, const Digest& key, std::optional<EncoderCache::Owner> owner) {
  const auto [first, last] = entries.equal_range(key);
  const auto found = std::find_if(first, last, [&](const auto& item) {
    return item.second.owner == owner && !item.second.dropped;
  });
  return found == last ? nullptr : &found->second;
}

}  // namespace

EncoderCache::EncoderCache(int rows) : capacity_(rows) {
  for (int32_t row = rows - 1; row >= 0; --row) free_rows_.push_back(row);
}

bool EncoderCache::offers(const Digest& key) const {
  return find_in(entries_, key, std::nullopt) != nullptr;
}

EncoderCache::Entry* EncoderCache::pin(const Digest& key, Owner owner) {
  Entry* entry = find_in(entries_, key, owner);
  if (!entry) entry = find_in(entries_, key, std::nullopt);
  if (!entry) return nullptr;
  entry->unread = false;
  if (entry->pins++ == 0) {
    idle_.erase(entry->idle_place);
    pinned_rows_ += static_cast<int>(entry->rows.size());
  }
  return entry;
}

EncoderCache::Entry* EncoderCache::add(const Digest& key, int rows, Owner owner) {
  if (pinned_rows_ + rows > capacity_) return nullptr;
  while (std::ssize(free_rows_) < rows) evict(*idle_.front());
  Entry& entry = entries_.emplace(key, Entry{.key = key, .owner = owner, .pins = 1})->second;
  entry.rows.assign(free_rows_.rbegin(), free_rows_.rbegin() + rows);
  free_rows_.resize(free_rows_.size() - rows);
  pinned_rows_ += rows;
  return &entry;
}

void EncoderCache::unpin(Entry& entry) {
  FOVEAL_CHECK(entry.pins > 0);
  if (--entry.pins > 0) return;
  pinned_rows_ -= static_cast<int>(entry.rows.size());
  entry.idle_place = idle_.insert(idle_.end(), &entry);
  if (entry.dropped) evict(entry);
}

void EncoderCache::publish(const Digest& key, Owner owner) {
  Entry* entry = find_in(entries_, key, owner);
  if (!entry) return;
  if (entry->unread || offers(key)) {
    drop(key, owner);
  } else {
    entry->owner.reset();
  }
}

void EncoderCache::drop(const Digest& key, std::optional<Owner> owner) {
  Entry* entry = find_in(entries_, key, owner);
  if (!entry) return;
  entry->dropped = true;
  if (entry->pins == 0) evict(*entry);
}

void EncoderCache::evict(Entry& entry) {
  idle_.erase(entry.idle_place);
  free_rows_.insert(free_rows_.end(), entry.rows.rbegin(), entry.rows.rend());
  auto place = entries_.equal_range(entry.key).first;
  while (&place->second != &entry) ++place;
  entries_.erase(place);
}

}  // namespace foveal
