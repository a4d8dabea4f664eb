#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ops/batch.h"
#include "ops/matrix.h"
#include "ops/norm.h"

namespace foveal {

inline constexpr int kMaxHeadSize = 256;

/// A rotary embedding. Pair j turns by the float32 product `position.axis[axes[j]] ×
/// frequencies[j]`: (x, y) becomes (x cos - y sin, y cos + x sin) × magnitude. It covers the first
/// 2 × frequencies.size() channels of a head, and none if there are no frequencies.
struct Rope {
  enum class Pairing {
    kHalves,    // Pair j is channels j and j + frequencies.size().
    kAdjacent,  // Pair j is channels 2j and 2j + 1.
  };

  std::vector<float> frequencies;
  std::vector<uint8_t> axes;
  Pairing pairing = Pairing::kHalves;
  float magnitude = 1;
};

/// One rank's heads. Query head i reads key and value head i / (query / key_value).
struct Heads {
  int query = 0;
  int key_value = 0;
  int size = 0;  // Anything from 1 to kMaxHeadSize is valid; common sizes are also fast.
};

/// A decoder layer's attention: normalize and rotate the new queries and keys, write the new keys
/// and values to the cache in the model's type, then attend over the cache.
class PagedAttention {
 public:
  struct Spec {
    Heads heads;
    float scale = 1;
    float soft_cap = 0;  // If positive, a scaled score s becomes soft_cap × tanh(s / soft_cap).
    /// If positive, the token at index i sees no index below i - window_tokens + 1. Table entries
    /// that no new token can see may be kScratchPage.
    int window_tokens = 0;
    std::optional<Norm::Spec> query_norm;  // RMS norms over each head, before the rotation.
    std::optional<Norm::Spec> key_norm;
    Rope rope;
    int max_tokens = 0;  // Bounds on any batch.
    int max_sequences = 0;
    int max_context = 0;
    /// Keys and values are rounded once more, by `to_e4m3` with no scale, and cached as bytes. New
    /// tokens too are seen so, whatever the chunks that a prompt comes in.
    bool fp8_cache = false;
  };

  virtual ~PagedAttention() = default;

  /// The cache that one token needs in this layer.
  virtual size_t token_bytes() const = 0;

  /// A row of `qkv` is all query heads, all key heads, then all value heads; the op may overwrite
  /// it. A row of `out` is the query heads. Both have the activation type.
  virtual void run(const DeviceBatch& batch, KvPages pages, Matrix qkv, Matrix out) const = 0;
};

/// A vision tower's attention: rotate, then attend in both directions within each segment.
class SegmentAttention {
 public:
  struct Spec {
    Heads heads;
    float scale = 1;
    Rope rope;
    int max_tokens = 0;
  };

  virtual ~SegmentAttention() = default;

  /// Segment i is rows starts[i] to starts[i + 1]. `positions` has one entry a row, on the device,
  /// and may be null without a rope. `qkv` and `out` are as for PagedAttention.
  virtual void run(Mirrored<int32_t> starts, const Position* positions, Matrix qkv,
                   Matrix out) const = 0;
};

}  // namespace foveal
