#include "scheduler/media_feeder.h"

#include <algorithm>
#include <utility>

namespace foveal {
namespace {

EncoderCache::Entry* find_pin(const std::vector<EncoderCache::Entry*>& pins, const Digest& key) {
  const auto pin = std::ranges::find(pins, key, &EncoderCache::Entry::key);
  return pin == pins.end() ? nullptr : *pin;
}

}  // namespace

MediaFeeder::Chunk MediaFeeder::feed(const Sequence& sequence, int start, int end) {
  Chunk chunk{.end = end};
  for (const MediaSpan& span : spans_past(sequence.prompt(), start)) {
    if (span.start >= end) break;
    const int first = std::max(start, span.start);
    const std::shared_ptr<const MediaItem>& item = sequence.prompt().media[span.item];
    EncoderCache::Entry* entry = sequence.run ? find_pin(sequence.run->pins, item->key) : nullptr;
    if (!entry) entry = find_pin(chunk.new_pins, item->key);
    if (!entry) {
      entry = blocked_ ? nullptr : pin(item, sequence.arrival());
      if (!entry) {
        blocked_ = true;
        chunk.end = first;
        break;
      }
      chunk.new_pins.push_back(entry);
    }
    for (int index = first; index < std::min(end, span.end()); ++index) {
      chunk.rows.push_back({index - start, entry->rows.at(span.first_row + index - span.start)});
    }
  }
  return chunk;
}

std::vector<EncodeJob> MediaFeeder::close_step() {
  job_rows_ = 0;
  blocked_ = false;
  return std::exchange(jobs_, {});
}

void MediaFeeder::advance(Sequence& sequence) {
  std::vector<EncoderCache::Entry*>& pins = sequence.run->pins;
  if (pins.empty()) return;
  const auto ahead = spans_past(sequence.prompt(), sequence.run->pages->length());
  const EncoderCache::Entry* unfinished =
      ahead.empty() ? nullptr : find_pin(pins, sequence.prompt().media[ahead.front().item]->key);
  std::erase_if(pins, [&](EncoderCache::Entry* entry) {
    if (entry == unfinished) return false;
    cache_.unpin(*entry);
    return true;
  });
}

void MediaFeeder::publish(const Sequence& sequence) {
  for (const auto& item : sequence.prompt().media) cache_.publish(item->key, sequence.arrival());
}

void MediaFeeder::release(Sequence& sequence) {
  for (EncoderCache::Entry* entry : std::exchange(sequence.run->pins, {})) cache_.unpin(*entry);
  for (const auto& item : sequence.prompt().media) cache_.drop(item->key, sequence.arrival());
}

void MediaFeeder::forget(const Sequence& sequence) {
  for (const auto& item : sequence.prompt().media) cache_.drop(item->key, std::nullopt);
}

EncoderCache::Entry* MediaFeeder::pin(const std::shared_ptr<const MediaItem>& item,
                                      EncoderCache::Owner owner) {
  if (EncoderCache::Entry* cached = cache_.pin(item->key, owner)) return cached;
  const int rows = item->plan.rows();
  if (!jobs_.empty() && job_rows_ + rows > step_rows_) return nullptr;
  EncoderCache::Entry* entry = cache_.add(item->key, rows, owner);
  if (entry) {
    jobs_.push_back({item, entry->rows});
    job_rows_ += rows;
  }
  return entry;
}

}  // namespace foveal
