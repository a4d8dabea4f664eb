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
      entry = blocked_ ? nullptr : pin(sequence, span.item, chunk);
      if (!entry) {
        blocked_ = !chunk.awaits_item;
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

std::optional<int> MediaFeeder::undecoded_span_at(const Prompt& prompt, int index) const {
  const auto ahead = spans_past(prompt, index);
  if (ahead.empty() || ahead.front().start > index) return std::nullopt;
  const MediaItem& item = *prompt.media[ahead.front().item];
  if (!item.awaits_decoding() || cache_.offers(item.key)) return std::nullopt;
  return ahead.front().start;
}

void MediaFeeder::open_step(bool paced) {
  job_rows_ = 0;
  blocked_ = false;
  paced_ = paced;
  if (sliced_ && !paced) unpin_sliced();
}

void MediaFeeder::close_step(StepPlan& plan) {
  plan.encodes = std::exchange(jobs_, {});
  if (!sliced_ || plan.sequences.empty()) return;
  EncodeSlice& slice = sliced_->last;
  slice.from = slice.to;
  slice.to = sliced_->entry ? std::min(1.0, slice.from + pacer_.share(slice.job.item->plan)) : 1;
  plan.slice = slice;
  if (!slice.is_last()) return;
  unpin_sliced();
  sliced_.reset();
}

void MediaFeeder::unpin_sliced() {
  if (sliced_->entry) cache_.unpin(*std::exchange(sliced_->entry, nullptr));
}

void MediaFeeder::advance(Sequence& sequence) {
  std::vector<EncoderCache::Entry*>& pins = sequence.run->pins;
  if (pins.empty()) return;
  const auto ahead = spans_past(sequence.prompt(), sequence.run->pages->length());
  if (const auto reading = readings_.find(sequence.arrival()); reading != readings_.end()) {
    const MediaItem* next =
        ahead.empty() ? nullptr : sequence.prompt().media[ahead.front().item].get();
    if (!next || next->source.get() != reading->second.source) readings_.erase(reading);
  }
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
  readings_.erase(sequence.arrival());
  if (sliced_ && sliced_->owner == sequence.arrival()) {
    unpin_sliced();
    sliced_.reset();
  }
  if (sequence.run) {
    for (EncoderCache::Entry* entry : std::exchange(sequence.run->pins, {})) cache_.unpin(*entry);
  }
  for (const auto& item : sequence.prompt().media) cache_.drop(item->key, sequence.arrival());
}

void MediaFeeder::forget(const Sequence& sequence) {
  for (const auto& item : sequence.prompt().media) cache_.drop(item->key, std::nullopt);
}

EncoderCache::Entry* MediaFeeder::pin(const Sequence& sequence, int index, Chunk& chunk) {
  std::shared_ptr<const MediaItem> item = sequence.prompt().media[index];
  const Digest key = item->key;
  const bool is_busy = sliced_ && sliced_->entry;
  chunk.awaits_item = is_busy && sliced_->owner == sequence.arrival() && sliced_->entry->key == key;
  if (chunk.awaits_item) return nullptr;
  if (EncoderCache::Entry* cached = cache_.pin(key, sequence.arrival())) return cached;
  if (is_busy) return nullptr;
  if (item->awaits_decoding()) item = find_decoded(sequence, index);
  chunk.awaits_item = !item;
  if (!item) return nullptr;
  const int rows = item->plan.rows();
  if (!jobs_.empty() && job_rows_ + rows > step_rows_) return nullptr;
  const bool slices = paced_ && pacer_.needs_own_steps(item->plan);
  if (slices && (sliced_ || !jobs_.empty())) return nullptr;
  EncoderCache::Entry* entry = cache_.add(key, rows, sequence.arrival());
  if (!entry) return nullptr;
  EncodeJob job{std::move(item), entry->rows};
  if (slices) {
    entry->unread = chunk.awaits_item = true;
    sliced_ = {{std::move(job)}, sequence.arrival(), entry};
    return nullptr;
  }
  jobs_.push_back(std::move(job));
  job_rows_ += rows;
  return entry;
}

std::shared_ptr<const MediaItem> MediaFeeder::find_decoded(const Sequence& sequence, int index) {
  const MediaItem& piece = *sequence.prompt().media[index];
  Reading& reading = readings_[sequence.arrival()];
  try {
    if (reading.source != piece.source.get() || reading.piece_index > piece.piece_index) {
      reading.reader = piece.source->read_from(piece.piece_index);
      reading.source = piece.source.get();
    }
    reading.piece_index = piece.piece_index;
    return reading.reader->find(piece.piece_index);
  } catch (const RequestError& error) {
    failures_.push_back({sequence.request().id, index, error});
    return nullptr;
  }
}

}  // namespace foveal
