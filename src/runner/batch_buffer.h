#pragma once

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
  };

  BatchBuffer(Backend& backend, const PassLimits& limits, const CacheLayout& layout);

  /// Enqueues one upload of `sequences`, followed by `padding` sequences of one token. Addresses
  /// depend only on the numbers of tokens and sequences, media rows aside, so a captured graph
  /// finds the next batch where it found the last.
  Contents upload(std::span<const SequenceStep> sequences, int padding);

  /// The same for a step that verifies, padded to `rows` tokens and as many sequences, so that one
  /// graph serves however the rows are shared out. `logit_rows` is the order of their logits.
  Contents upload_drafts(std::span<const SequenceStep> sequences, int rows,
                         std::span<const int32_t> logit_rows);

 private:
  /// The arrays of DeviceBatch, kept between steps for their capacity.
  struct Arrays {
    std::vector<int32_t> query_starts, context_lengths, table_starts, pages;
    std::vector<int32_t> tokens, token_sequences, token_indices, last_visible, positions;
    std::vector<int32_t> encoded_rows, token_rows, logit_rows;
  };

  static size_t bytes_needed(const PassLimits& limits, const CacheLayout& layout);

  void clear();
  void add(const SequenceStep& sequence);
  void add_padding();
  void add_scratch_tables();
  Contents send();
  void add_token(TokenId token, int index, int last_visible, const Position& position);
  void end_sequence(int context_length);
  const int32_t* pack(const std::vector<int32_t>& values);

  Backend& backend_;
  int groups_;
  int padding_pages_;  // Enough for any group: a recurrent state spans several.
  int decode_tokens_;
  size_t capacity_;
  Buffer memory_;
  Arrays arrays_;
  std::vector<int32_t> packed_;
};

}  // namespace foveal
