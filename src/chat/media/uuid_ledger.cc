#include "chat/media/uuid_ledger.h"

#include <algorithm>
#include <array>
#include <bit>

namespace foveal {
namespace {

// The Bloom filter takes 32 MiB. With 20 million names in it, it doubts one new name in 600.
constexpr uint32_t kFilterBits = uint32_t{1} << 28;

/// Returns a name's bits in the Bloom filter. A digest's eight words serve as independent hashes.
std::array<uint32_t, 8> filter_bits_of(const Digest& name) {
  auto bits = std::bit_cast<std::array<uint32_t, 8>>(name);
  for (uint32_t& bit : bits) bit %= kFilterBits;
  return bits;
}

}  // namespace

void UuidLedger::bind(const Digest& name, const Digest& content) {
  const std::lock_guard lock(mutex_);
  if (const auto place = places_.find(name); place != places_.end()) {
    if (place->second->content != content) place->second->content.reset();
    entries_.splice(entries_.begin(), entries_, place->second);
    return;
  }
  if (was_retired(name)) return;
  entries_.push_front({name, content});
  places_.emplace(name, entries_.begin());
  if (entries_.size() <= most_names_) return;
  retire(entries_.back().name);
  places_.erase(entries_.back().name);
  entries_.pop_back();
}

bool UuidLedger::is_in_doubt(const Digest& name) {
  const std::lock_guard lock(mutex_);
  const auto place = places_.find(name);
  return place == places_.end() ? was_retired(name) : !place->second->content;
}

void UuidLedger::retire(const Digest& name) {
  retired_.resize(kFilterBits);
  for (const uint32_t bit : filter_bits_of(name)) retired_[bit] = true;
}

bool UuidLedger::was_retired(const Digest& name) const {
  return !retired_.empty() &&
         std::ranges::all_of(filter_bits_of(name), [&](uint32_t bit) { return retired_[bit]; });
}

}  // namespace foveal
