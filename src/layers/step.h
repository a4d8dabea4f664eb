#pragma once

#include "cache/layout.h"
#include "layers/workspace.h"
#include "ops/batch.h"
#include "ops/delta_rule.h"

namespace foveal {

/// The pages that hold every sequence's keys, values and states.
struct CacheArena {
  std::byte* memory = nullptr;
  int pages = 0;
  const CacheLayout* layout = nullptr;
  const StatePages::Place* places = nullptr;  // [slots][places_per_slot], on the device.
  int places_per_slot = 0;

  KvPages attention_pages(int slot) const {
    const CacheSlot& where = layout->slots[slot];
    return {memory + where.places.front().offset, layout->page_bytes, pages, where.group};
  }

  StatePages state_pages(int slot) const {
    return {memory, layout->page_bytes, layout->slots[slot].group, places + slot * places_per_slot};
  }
};

/// The tokens of a step whose embeddings come from the encoder.
struct MediaRows {
  Matrix encoded;                         // The encoder cache.
  const int32_t* encoded_rows = nullptr;  // [count], on the device.
  const int32_t* token_rows = nullptr;    // [count], on the device.
  int count = 0;
};

/// What a Drafter reads of a step, on the device. A state is named by its offset in the cache, in
/// units of kStateRowBytes.
struct DrafterRows {
  static constexpr size_t kStateRowBytes = 256;

  const Position* previous_positions = nullptr;  // [tokens] That of the token before each.
  const int32_t* previous_states = nullptr;      // [sequences] Of the token before the new ones.
  /// [sequences] The rows after which a next step may start, and the states that keep them: each
  /// sequence's last row, or all rows of a step that verifies.
  const int32_t* saved_rows = nullptr;
  const int32_t* saved_states = nullptr;
  /// [sequences] In a step that guesses: the number of tokens that the decoder has cached, the
  /// index of the last of them, and the position of the token after it.
  const int32_t* cached_lengths = nullptr;
  const int32_t* last_cached = nullptr;
  const Position* uncached_positions = nullptr;
};

/// What a decoder pass reads.
struct Step {
  Workspace& workspace;
  DeviceBatch batch;
  CacheArena cache;
  const TokenId* tokens = nullptr;  // As Embedding::run takes them.
  const TokenId* latest_tokens = nullptr;
  MediaRows media;
  DrafterRows drafter;
  Matrix layer_inputs;  // The decoder sets it, if it has LayerInputs.
};

}  // namespace foveal
