#pragma once

#include <cstddef>
#include <cstdint>

#include "base/types.h"

namespace foveal {

/// The sequences of one step, their new tokens packed end to end.
///
/// The counts are known to the host, and a captured graph keeps them. Everything behind a pointer
/// is on the device and changes between replays, so no op plans on the host from lengths. A padding
/// sequence is an ordinary one of a single token whose pages are all kScratchPage; several may
/// write there at once.
struct DeviceBatch {
  int tokens = 0;
  int sequences = 0;
  int decode_sequences = 0;  // The first this many sequences have exactly one new token each.
  int max_query_tokens = 0;  // No sequence has more new tokens.
  int groups = 0;            // Cache groups; a sequence has one page table in each.
  /// The step verifies drafts. Every sequence then counts as decoding, but has up to
  /// `max_query_tokens` new tokens, and the last sequences may have none. A sequence's next step
  /// may start after any of its new tokens.
  bool verifies = false;
  bool only_caches = false;  // Attention's output is not wanted; only steps that decode may follow.

  const int32_t* query_starts = nullptr;     // [sequences + 1] Each sequence's first row.
  const int32_t* context_lengths = nullptr;  // [sequences] Cached and new tokens together.
  const int32_t* table_starts = nullptr;     // [sequences][groups] Offsets into `pages`.
  const PageId* pages = nullptr;             // Token i lies in entry i / block_tokens of its table.

  const int32_t* token_sequences = nullptr;  // [tokens] The sequence that each row belongs to.
  const int32_t* token_indices = nullptr;    // [tokens] Its index there, which is its cache slot.
  /// [tokens] The last index that each row may see: its own, or the end of its image where images
  /// attend both ways. It is below the context length, and never falls along a sequence.
  const int32_t* last_visible = nullptr;
  const Position* positions = nullptr;  // [tokens] For rotary embeddings only.
};

/// One layer's part of the KV cache: `block_tokens × token_bytes()` bytes of every page, in a
/// layout that the op chooses. Slots that were never written may hold anything, NaN included.
struct KvPages {
  std::byte* base = nullptr;  // The layer's bytes in page 0; aligned to 256.
  size_t page_stride = 0;     // Bytes between pages; a multiple of 256.
  int page_count = 0;
  int group = 0;
};

}  // namespace foveal
