#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace foveal {

enum class CacheKind {
  kFull,       // Keys and values of every token.
  kWindow,     // Keys and values of the last `window_tokens` tokens, the query's own included.
  kRecurrent,  // A state of fixed size, which cannot be cut back to an earlier token.
};

/// The KV cache or recurrent state that one layer keeps for each sequence.
struct CacheNeed {
  CacheKind kind = CacheKind::kFull;
  int window_tokens = 0;
  size_t token_bytes = 0;  // Attention: one token's keys and values.
  int pieces = 0;  // Recurrent: this many equal pieces, such as heads. None straddles pages.
  size_t piece_bytes = 0;
};

/// Layers that share pages, and so one page table for each sequence. An attention group's table has
/// one page for each block of tokens; a recurrent group's has the `state_pages` of the state.
struct CacheGroup {
  CacheKind kind = CacheKind::kFull;
  int window_tokens = 0;
  int state_pages = 0;
};

/// Where one layer's data lies in its group's pages.
struct CacheSlot {
  struct Place {
    int page = 0;       // An index into a recurrent group's table; 0 for attention.
    size_t offset = 0;  // Bytes into the page; a multiple of 256.
  };

  int group = 0;
  std::vector<Place> places;  // One for attention; one for each piece of a recurrent state.
};

/// How one arena of equal pages serves all of a model's layers.
struct CacheLayout {
  int block_tokens = 0;
  size_t page_bytes = 0;  // A multiple of 256.
  std::vector<CacheGroup> groups;
  std::vector<CacheSlot> slots;  // One for each need, in order.

  /// The most pages that a lone sequence of `tokens` holds at once, when no step gives it more than
  /// `step_tokens`. A pool with this many besides the scratch page can always finish it.
  int pages_to_finish(int tokens, int step_tokens) const;

  /// One group's part of `pages_to_finish`.
  int most_pages(const CacheGroup& group, int tokens, int step_tokens) const;

  /// The earliest block of an attention group that the token at `index` can see.
  int first_visible_block(const CacheGroup& group, int index) const;

  /// The pages of one sequence's recurrent state; 0 if the model has none.
  int state_pages() const;
};

/// Returns the layout with the fewest groups among those that leave at most 1/16 of each kind's
/// pages unused. If there is none, it returns the least wasteful.
CacheLayout plan_cache(std::span<const CacheNeed> needs, int block_tokens);

}  // namespace foveal
