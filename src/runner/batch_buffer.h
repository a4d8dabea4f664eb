#pragma once

#include <optional>
#include <span>
#include <vector>

#include "layers/loader.h"
#include "layers/step.h"
#include "scheduler/step.h"

namespace foveal {

/// The device memory from which a step's kernels read their lengths, pages and tokens.
class BatchBuffer {
 public:
  struct Contents {
    DeviceBatch batch;
    const TokenId* tokens = nullptr;
    MediaRows media;                      // Without the encoder cache.
    const int32_t* logit_rows = nullptr;  // [tokens] Only in a batch that verifies.
    DrafterRows drafter;
  };

  /// `drafter_slot` is the Drafter's `state_slot`, if the model has one.
  BatchBuffer(Backend& backend, const PassLimits& limits, const CacheLayout& layout,
              std::optional<int> drafter_slot = {});

  /// Enqueues one upload of `sequences`, followed by `padding` sequences of one token. Addresses
  /// depend only on the numbers of tokens and sequences, media rows aside, so a captured graph
  /// finds the next batch where it found the last. For the drafter, `guessed` counts the tokens
  /// before each sequence's start that the decoder has not run.
  Contents upload(std::span<const SequenceStep> sequences, int padding, int guessed = 0);

  /// The same for a step that verifies, padded to `rows` tokens and as many sequences, so that one
  /// graph serves however the rows are shared out. `logit_rows` is the order of their logits.
  /// Pending draft i of the sequence in row r is entry i × limits.sequences + r of the step's
  /// latest tokens.
  Contents upload_drafts(std::span<const SequenceStep> sequences, int rows,
                         std::span<const int32_t> logit_rows);

 private:
  /// The arrays of DeviceBatch, kept between steps for their capacity.
  struct Arrays {
    std::vector<int32_t> query_starts, context_lengths, table_starts, pages;
    std::vector<int32_t> tokens, token_sequences, token_indices, last_visible, positions;
    std::vector<int32_t> encoded_rows, token_rows, logit_rows;
    std::vector<int32_t> previous_positions, previous_states, saved_rows, saved_states;
    std::vector<int32_t> cached_lengths, last_cached, uncached_positions;
  };

  static size_t bytes_needed(const PassLimits& limits, const CacheLayout& layout);

  void clear();
  void add(const SequenceStep& sequence);
  void add_padding();
  void add_scratch_tables();
  void add_drafter_states(bool verifies);
  void add_cached_lengths(int guessed);
  Contents send(bool verifies);
  void add_token(TokenId token, int index, int last_visible, const Position& position);
  void end_sequence(int context_length);
  const int32_t* pack(const std::vector<int32_t>& values);

  Backend& backend_;
  int groups_;
  int padding_pages_;  // Enough for any group: a recurrent state spans several.
  PassLimits limits_;
  std::optional<CacheSlot> drafter_slot_;
  size_t page_bytes_;
  size_t capacity_;
  Buffer memory_;
  Arrays arrays_;
  std::vector<int32_t> packed_;
};

}  // namespace foveal
