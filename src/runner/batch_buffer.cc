#include "runner/batch_buffer.h"

#include <algorithm>
#include <iterator>

#include "base/error.h"

namespace foveal {
namespace {

constexpr size_t kAlignmentWords = 4;

/// A token in an image that attends both ways sees to that image's end; any other sees to itself.
int last_visible_from(const Prompt& prompt, int index) {
  const auto span = std::ranges::upper_bound(prompt.spans, index, {}, &MediaSpan::end);
  const bool both_ways = span != prompt.spans.end() && span->start <= index && span->bidirectional;
  return both_ways ? span->end() - 1 : index;
}

}  // namespace

BatchBuffer::BatchBuffer(Backend& backend, const PassLimits& limits, const CacheLayout& layout,
                         std::optional<int> drafter_slot)
    : backend_(backend),
      groups_(static_cast<int>(layout.groups.size())),
      padding_pages_(std::max(layout.state_pages(), 1)),
      limits_(limits),
      drafter_slot_(drafter_slot ? std::optional(layout.slots[*drafter_slot]) : std::nullopt),
      page_bytes_(layout.page_bytes),
      capacity_(bytes_needed(limits, layout)),
      memory_(backend.allocate(capacity_)) {}

size_t BatchBuffer::bytes_needed(const PassLimits& limits, const CacheLayout& layout) {
  constexpr size_t kWordsPerToken = 21;
  constexpr size_t kArrays = sizeof(Arrays) / sizeof(std::vector<int32_t>);
  size_t words_per_sequence = 2;
  for (const CacheGroup& group : layout.groups) {
    words_per_sequence +=
        1 + std::max(group.state_pages, ceil_div(limits.context, layout.block_tokens));
  }
  const size_t words_per_padding = 2 + layout.groups.size() + std::max(layout.state_pages(), 1);
  return sizeof(int32_t) * (limits.tokens * kWordsPerToken + limits.sequences * words_per_sequence +
                            limits.verify_rows * words_per_padding + kArrays * kAlignmentWords);
}

BatchBuffer::Contents BatchBuffer::upload(std::span<const SequenceStep> sequences, int padding,
                                          int guessed) {
  clear();
  for (const SequenceStep& sequence : sequences) add(sequence);
  for (int i = 0; i < padding; ++i) add_padding();
  if (drafter_slot_) add_cached_lengths(guessed);
  return send(false);
}

BatchBuffer::Contents BatchBuffer::upload_drafts(std::span<const SequenceStep> sequences, int rows,
                                                 std::span<const int32_t> logit_rows) {
  clear();
  for (const SequenceStep& sequence : sequences) add(sequence);
  FOVEAL_CHECK(std::ssize(arrays_.tokens) <= rows);
  while (std::ssize(arrays_.tokens) < rows) add_padding();
  while (std::ssize(arrays_.context_lengths) < rows) {
    add_scratch_tables();
    end_sequence(0);
  }
  arrays_.logit_rows.assign(logit_rows.begin(), logit_rows.end());
  arrays_.logit_rows.resize(rows);

  Contents contents = send(true);
  contents.batch.verifies = true;
  contents.batch.decode_sequences = rows;
  contents.batch.max_query_tokens = limits_.decode_tokens;
  return contents;
}

void BatchBuffer::add_drafter_states(bool verifies) {
  if (!drafter_slot_) return;
  Arrays& a = arrays_;
  const CacheSlot& slot = *drafter_slot_;
  const auto state_of = [&](int sequence, int index) {
    const CacheSlot::Place& place = slot.places[std::max(index, 0) % slot.places.size()];
    const PageId page = a.pages[a.table_starts[sequence * groups_ + slot.group] + place.page];
    return static_cast<int32_t>((page * page_bytes_ + place.offset) / DrafterRows::kStateRowBytes);
  };
  for (int sequence = 0; sequence < std::ssize(a.context_lengths); ++sequence) {
    const int first = a.query_starts[sequence];
    const int end = a.query_starts[sequence + 1];
    a.previous_states.push_back(
        state_of(sequence, a.context_lengths[sequence] - (end - first) - 1));
    for (int row = verifies ? first : end - 1; row < end; ++row) {
      a.saved_rows.push_back(row);
      a.saved_states.push_back(state_of(sequence, a.token_indices[row]));
    }
  }
  a.previous_positions.resize(a.positions.size());  // For the padding.
}

void BatchBuffer::add_cached_lengths(int guessed) {
  Arrays& a = arrays_;
  for (size_t sequence = 0; sequence < a.context_lengths.size(); ++sequence) {
    const int first = a.query_starts[sequence];
    const int length = std::max(a.token_indices[first] - guessed, 1);  // Padding has one too.
    a.cached_lengths.push_back(length);
    a.last_cached.push_back(length - 1);
    for (int axis = 0; axis < 3; ++axis) {
      a.uncached_positions.push_back(std::max(a.positions[3 * first + axis] - guessed, 0));
    }
  }
}

BatchBuffer::Contents BatchBuffer::send(bool verifies) {
  add_drafter_states(verifies);
  Contents contents;
  DeviceBatch& batch = contents.batch;
  batch.tokens = static_cast<int>(arrays_.tokens.size());
  batch.sequences = static_cast<int>(arrays_.context_lengths.size());
  batch.groups = groups_;
  for (int i = 0; i < batch.sequences; ++i) {
    const int count = arrays_.query_starts[i + 1] - arrays_.query_starts[i];
    batch.max_query_tokens = std::max(batch.max_query_tokens, count);
    if (batch.max_query_tokens == 1) ++batch.decode_sequences;
  }

  batch.query_starts = pack(arrays_.query_starts);
  batch.context_lengths = pack(arrays_.context_lengths);
  batch.table_starts = pack(arrays_.table_starts);
  batch.token_sequences = pack(arrays_.token_sequences);
  batch.token_indices = pack(arrays_.token_indices);
  batch.last_visible = pack(arrays_.last_visible);
  batch.positions = reinterpret_cast<const Position*>(pack(arrays_.positions));
  contents.tokens = pack(arrays_.tokens);
  contents.logit_rows = pack(arrays_.logit_rows);
  contents.drafter = {reinterpret_cast<const Position*>(pack(arrays_.previous_positions)),
                      pack(arrays_.previous_states),
                      pack(arrays_.saved_rows),
                      pack(arrays_.saved_states),
                      pack(arrays_.cached_lengths),
                      pack(arrays_.last_cached),
                      reinterpret_cast<const Position*>(pack(arrays_.uncached_positions))};
  batch.pages = pack(arrays_.pages);  // Its length varies: graphs read nothing after it.
  contents.media.encoded_rows = pack(arrays_.encoded_rows);
  contents.media.token_rows = pack(arrays_.token_rows);
  contents.media.count = static_cast<int>(arrays_.token_rows.size());

  const size_t bytes = packed_.size() * sizeof(int32_t);
  FOVEAL_CHECK(bytes <= capacity_);
  backend_.upload(memory_.get(), packed_.data(), bytes);
  return contents;
}

void BatchBuffer::clear() {
  Arrays& a = arrays_;
  for (std::vector<int32_t>* array :
       {&a.context_lengths, &a.table_starts, &a.pages, &a.tokens, &a.token_sequences,
        &a.token_indices, &a.last_visible, &a.positions, &a.encoded_rows, &a.token_rows,
        &a.logit_rows, &a.previous_positions, &a.previous_states, &a.saved_rows, &a.saved_states,
        &a.cached_lengths, &a.last_cached, &a.uncached_positions, &packed_}) {
    array->clear();
  }
  a.query_starts = {0};
}

void BatchBuffer::add(const SequenceStep& sequence) {
  FOVEAL_CHECK(std::ssize(sequence.pages) == groups_);
  for (const std::vector<PageId>& table : sequence.pages) {
    arrays_.table_starts.push_back(static_cast<int32_t>(arrays_.pages.size()));
    arrays_.pages.insert(arrays_.pages.end(), table.begin(), table.end());
  }
  for (const SequenceStep::MediaRow& row : sequence.media) {
    arrays_.encoded_rows.push_back(row.encoder_row);
    arrays_.token_rows.push_back(arrays_.query_starts.back() + row.token);
  }
  const Prompt& prompt = *sequence.request->prompt;
  int index = sequence.start;
  for (const TokenId token : sequence.tokens) {
    add_token(token == kPendingToken ? -1 - sequence.row : token, index,
              last_visible_from(prompt, index), prompt.position(index));
    ++index;
  }
  for (int i = 0; i < std::ssize(sequence.drafts); ++i, ++index) {
    const TokenId token = sequence.drafts[i];
    add_token(token == kPendingToken ? -1 - i * limits_.sequences - sequence.row : token, index,
              index, prompt.position(index));
  }
  for (int own = sequence.start; drafter_slot_ && own < index; ++own) {
    const Position position = prompt.position(std::max(own - 1, 0));
    std::ranges::copy(position.axis, std::back_inserter(arrays_.previous_positions));
  }
  FOVEAL_CHECK(arrays_.last_visible.back() < index);
  end_sequence(index);
}

void BatchBuffer::add_padding() {
  add_scratch_tables();
  add_token(0, 0, 0, {});
  end_sequence(1);
}

void BatchBuffer::add_scratch_tables() {
  arrays_.table_starts.insert(arrays_.table_starts.end(), groups_,
                              static_cast<int32_t>(arrays_.pages.size()));
  arrays_.pages.insert(arrays_.pages.end(), padding_pages_, kScratchPage);
}

void BatchBuffer::add_token(TokenId token, int index, int last_visible, const Position& position) {
  arrays_.tokens.push_back(token);
  arrays_.token_sequences.push_back(static_cast<int32_t>(arrays_.context_lengths.size()));
  arrays_.token_indices.push_back(index);
  arrays_.last_visible.push_back(last_visible);
  for (const int32_t value : position.axis) arrays_.positions.push_back(value);
}

void BatchBuffer::end_sequence(int context_length) {
  arrays_.context_lengths.push_back(context_length);
  arrays_.query_starts.push_back(static_cast<int32_t>(arrays_.tokens.size()));
}

const int32_t* BatchBuffer::pack(const std::vector<int32_t>& values) {
  const size_t offset = round_up(packed_.size(), kAlignmentWords);
  packed_.resize(offset);
  packed_.insert(packed_.end(), values.begin(), values.end());
  return reinterpret_cast<const int32_t*>(memory_.get()) + offset;
}

}  // namespace foveal
