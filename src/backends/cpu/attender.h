#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "backends/cpu/ops.h"

namespace foveal::cpu {

/// The pages of one sequence. Without a table, they follow each other from `base`.
struct PageList {
  std::byte* base = nullptr;
  size_t stride = 0;
  const PageId* table = nullptr;

  std::byte* page_of(int index) const {
    return base + (table != nullptr ? table[index / kBlockTokens] : index / kBlockTokens) * stride;
  }
};

/// Consecutive tokens of one sequence, and the keys that they see.
struct QueryRun {
  PageList pages;
  Matrix queries;
  Matrix out;

  /// [tokens] Token i sees from `indices[i] - window_tokens + 1`, if there is a window, up to
  /// `last_visible[i]`. Where these are null, all see from the first key to `last_key`.
  const int32_t* indices = nullptr;
  const int32_t* last_visible = nullptr;
  int last_key = 0;
};

/// Attention over pages of keys and values, a tile of keys at a time with a running softmax.
///
/// For each head a page holds its keys as one panel, [channel][token], and then its values as
/// panels of kPanel channels, [panel][token][channel], so that both matmuls read it in place. Tiles
/// start at fixed indices, so a token's result has the same bits however it is batched.
class Attender {
 public:
  struct Spec {
    Heads heads;
    DType cache_type = DType::kFloat32;
    bool fp8 = false;     // Values of `cache_type` are rounded again, and kept as E4M3 bytes.
    float key_scale = 1;  // With `fp8`, those bytes stand for so many times their value.
    float value_scale = 1;
    float scale = 1;
    float soft_cap = 0;
    int window_tokens = 0;
    bool skips_first = false;
  };

  Attender(Context& context, const Spec& spec);

  size_t token_bytes() const { return spec_.heads.key_value * head_bytes_ / kBlockTokens; }

  /// Writes one head's key and value to slot `index`.
  void store(const float* new_key, const float* new_value, const PageList& pages, int index,
             int head) const;

  /// Attends for all of `runs`, on every thread.
  void attend(std::span<const QueryRun> runs) const;

 private:
  class Task;

  /// Writes a head as the cache holds it, padded to whole panels.
  void narrow_head(const float* head, float scale, std::byte* to) const;

  std::byte* keys_of(const PageList& pages, int index, int head) const {
    return pages.page_of(index) + head * head_bytes_;
  }
  std::byte* values_of(const PageList& pages, int index, int head) const {
    return keys_of(pages, index, head) + spec_.heads.size * kBlockTokens * element_bytes_;
  }

  Context& context_;
  Spec spec_;
  int value_panels_;
  size_t element_bytes_;
  size_t head_bytes_;  // Of one head in one page.
};

}  // namespace foveal::cpu
