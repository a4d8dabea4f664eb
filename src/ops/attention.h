#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ops/batch.h"
#include "ops/matrix.h"
#include "ops/norm.h"

namespace foveal {

inline constexpr int kMaxHeadSize = 512;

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

  bool operator==(const Rope&) const = default;
};

/// One rank's heads. Query head i reads key and value head i / (query / key_value).
struct Heads {
  int query = 0;
  int key_value = 0;
  int size = 0;  // Anything from 1 to kMaxHeadSize is valid; common sizes are also fast.

  bool operator==(const Heads&) const = default;
};

inline std::string describe_heads(const Heads& heads, const Rope& rope) {
  return concat(heads.query, "/", heads.key_value, " heads of ", heads.size,
                remark(!rope.frequencies.empty(),
                       rope.pairing == Rope::Pairing::kAdjacent ? "interleaved " : "", "rope on ",
                       2 * rope.frequencies.size()));
}

/// Where a layer's keys and values come from, and so what follows the query heads in a row of qkv.
enum class KvSource {
  kOwn,           // All key heads, then all value heads.
  kKeysAsValues,  // Only key heads. Before their norm and rotation, they are the values too.
  /// Nothing. The op only reads its pages, which an op with the same KV heads, window, rope and
  /// cache settings has filled for the same batch.
  kShared,
};

/// The channels in a row of qkv.
inline int qkv_channels(const Heads& heads, KvSource source = KvSource::kOwn) {
  const int kinds = source == KvSource::kOwn ? 2 : source == KvSource::kKeysAsValues ? 1 : 0;
  return (heads.query + kinds * heads.key_value) * heads.size;
}

/// A decoder layer's attention: normalize and rotate the new queries and keys, write the new keys
/// and values to the cache in the model's type, then attend over the cache.
class PagedAttention : public Op {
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
    /// Keys and values are rounded once more, by `to_e4m3`, and cached as bytes. A
    /// step's own tokens are rounded too, so the result does not depend on how a prompt is chunked.
    bool fp8_cache = false;
    bool skips_first = false;  // No token but the one at index 0 sees that one.
    /// With `fp8_cache`, a key x stands as to_e4m3(x × (1 / key_scale)) × key_scale, and likewise a
    /// value. Each holds one positive number, in float32; an absent one is 1.
    Weight key_scale;
    Weight value_scale;
    std::optional<Norm::Spec> value_norm;
    KvSource source = KvSource::kOwn;

    using Interface = PagedAttention;
    bool operator==(const Spec&) const = default;
    std::vector<Weight> weights() const { return {}; }
    std::string describe() const {
      return concat("paged attention, ", describe_heads(heads, rope),
                    remark(query_norm || key_norm || value_norm, "head norms"),
                    remark(source == KvSource::kKeysAsValues, "keys as values"),
                    remark(source == KvSource::kShared, "shared KV"),
                    remark(window_tokens > 0, "window ", window_tokens),
                    remark(skips_first, "first token skipped"), remark(soft_cap > 0, "soft cap"),
                    remark(fp8_cache, "FP8 cache"));
    }
  };
  struct Idle;

  /// The bytes of KV cache that one token needs in this layer.
  virtual size_t token_bytes() const = 0;

  /// A row of `qkv` is all query heads, then what the spec's `source` says; the op may overwrite
  /// it. A row of `out` is the query heads. Both have the activation type.
  virtual void run(const DeviceBatch& batch, KvPages pages, Matrix qkv, Matrix out) const = 0;

  /// As `run`, and then as a GateRows with the sigmoid, unless `gates` is absent. Returns `out` as
  /// `Norm::add_and_round` does; or nothing, with nothing done, if the back end cannot fuse these.
  virtual std::optional<Matrix> try_run_fused(const DeviceBatch& /*batch*/, KvPages /*pages*/,
                                              Matrix /*qkv*/, Matrix /*gates*/,
                                              Matrix /*out*/) const {
    return std::nullopt;
  }
};

struct PagedAttention::Idle final : PagedAttention {
  size_t token_bytes() const override { return 1; }
  void run(const DeviceBatch&, KvPages, Matrix, Matrix) const override {}
};

/// A vision tower's attention: normalize and rotate, then attend both ways within each segment.
class SegmentAttention : public Op {
 public:
  struct Spec {
    Heads heads;
    float scale = 1;
    Rope rope;
    int max_tokens = 0;
    std::optional<Norm::Spec> query_norm;  // RMS norms over each head, before the rotation.
    std::optional<Norm::Spec> key_norm;
    std::optional<Norm::Spec> value_norm;

    using Interface = SegmentAttention;
    bool operator==(const Spec&) const = default;
    std::vector<Weight> weights() const { return {}; }
    std::string describe() const {
      return concat("segment attention, ", describe_heads(heads, rope),
                    remark(query_norm || key_norm || value_norm, "head norms"));
    }
  };
  struct Idle;

  /// Segment i is rows starts[i] to starts[i + 1]. `positions` has one entry a row, on the device,
  /// and may be null without a rope. `qkv` and `out` are as for PagedAttention.
  virtual void run(Mirrored<int32_t> starts, const Position* positions, Matrix qkv,
                   Matrix out) const = 0;
};

struct SegmentAttention::Idle final : SegmentAttention {
  void run(Mirrored<int32_t>, const Position*, Matrix, Matrix) const override {}
};

}  // namespace foveal
