#pragma once

// The attention kernels and their arguments.
//
// Sequences of several new tokens take two launches: `stage` rotates and lays out queries, keys and
// values, then `flash` attends. A vision segment is such a sequence whose pages are scratch memory.
// Sequences of one new token take the single launch `decode`. A step that verifies drafts takes
// `stage`, for the keys and values, and then `decode` with each row as a sequence of its own.

#include <vector_types.h>

#include <cstddef>
#include <cstdint>

#include "backends/cuda/attention/layout.h"
#include "backends/cuda/gemm/rounded_rows.h"
#include "base/dtype.h"
#include "base/types.h"

namespace foveal::cuda {

struct HeadShape {
  int query = 0;
  int key_value = 0;
  int group = 0;  // Query heads for each KV head.
  int size = 0;
  int width = 0;
  // Where the keys and the values start among the heads of a row of qkv. Both are 0 if it has none.
  int first_key = 0;
  int first_value = 0;

  /// Whether the layer only reads the cache, in which another has already put the new tokens.
  FOVEAL_HOST_DEVICE bool shares_cache() const { return first_key == 0; }
};

/// Rows of 16-bit activations.
struct HeadRows {
  uint16_t* data = nullptr;
  int64_t stride = 0;
  bool aligned = false;  // Channels may be moved four at a time.
};

struct alignas(16) ChunkRope {
  float frequencies[kChunkPairs];
  int32_t axes[kChunkPairs];
};

struct alignas(16) ChunkWeights {
  float values[kChunkChannels];  // Ones where there is no norm.
};

/// The constants of one chunk of a stored head.
struct ChunkConstants {
  ChunkRope rope;
  ChunkWeights weights[3];  // For a query, a key and a value.
};

struct HeadNorm {
  bool present = false;
  float epsilon = 0;
};

/// New tokens, and what turns them into stored queries, keys and values.
struct NewTokens {
  HeadRows qkv;
  const Position* positions = nullptr;
  const ChunkConstants* constants = nullptr;  // [lanes_per_head(width)]
  bool normalized = false;                    // Any norm is present.
  HeadNorm query_norm;
  HeadNorm key_norm;
  HeadNorm value_norm;
  int pairs = 0;
  int split_pairs = 0;  // See `source_channel`.
  float magnitude = 1;
};

struct Cache {
  std::byte* base = nullptr;
  size_t page_stride = 0;
  bool fp8 = false;
  // An FP8 cache holds keys and values times these. ScoreRule undoes the first, and results are
  // multiplied by `value_scale`.
  float key_factor = 1;
  float value_factor = 1;
  float value_scale = 1;

  /// Of one head's keys, or its values, in one page.
  FOVEAL_HOST_DEVICE int tile_bytes(int width) const {
    return kBlockTokens * width * (fp8 ? 1 : 2);
  }
};

/// The sequences of one launch, as in DeviceBatch. Segments have only `starts`.
struct Sequences {
  int count = 0;
  int first_row = 0;
  int rows = 0;
  const int32_t* starts = nullptr;
  const int32_t* context_lengths = nullptr;
  const int32_t* table_starts = nullptr;  // Entry s is at s × groups.
  int groups = 0;
  const PageId* pages = nullptr;
  const int32_t* last_visible = nullptr;
};

/// How many pieces cover `units` that `count` sequences share, when no piece spans two of them.
/// See `first_piece`.
constexpr int piece_count(int units, int piece_units, int count) {
  return ceil_div(units, piece_units) + count - 1;
}

/// A key's weight is 2 ^ (log2_scale × s), where s is q · k, or tanh(cap_scale × q · k)
/// if `cap_scale` is positive.
struct ScoreRule {
  float log2_scale = 0;
  float cap_scale = 0;
  int window_tokens = 0;
  int skipped_tokens = 0;  // No token past the first so many sees them.
};

inline constexpr int kStageThreads = 128;
inline constexpr int kStageHeads = 8;  // Heads that one thread handles.

/// Rotated queries, from the first row of the launch on, as [row][head][chunk].
struct StagedQueries {
  uint4* data = nullptr;
  int64_t stride = 0;  // Chunks from one row to the next.
  int chunks = 0;      // In a head.
};

struct StageParams {
  HeadShape heads;
  NewTokens tokens;
  Sequences sequences;
  Cache cache;
  StagedQueries queries;
  int row_blocks = 0;
};

/// What may follow attention in the same kernel. Either part may be absent. Rows hold packs.
struct GateAndRounding {
  HeadRows gates;       // The output is multiplied by their sigmoid.
  RoundedRows rounded;  // Only for heads that fill their width with whole groups.
};

/// The width at which `hopper_flash_kernel` can round its output. No flash kernel gates.
inline constexpr int kFlashRoundingWidth = kScaleBlock;

struct FlashParams {
  HeadShape heads;
  Sequences sequences;
  Cache cache;
  StagedQueries queries;
  ScoreRule rule;
  HeadRows out;
  int pieces = 0;          // Query tiles of one KV head; some are empty.
  int heads_together = 0;  // KV heads that run side by side; it divides their number.
  unsigned* taken =
      nullptr;  // Counts the tiles that persistent blocks take. Zero between launches.
  RoundedRows rounded;
};

/// A GateAndRounding as a kernel of its own, on the rows of `out` from `first_row` on.
struct GateParams {
  HeadRows out;
  GateAndRounding epilogue;
  int first_row = 0;
  int cols = 0;
};

inline constexpr int kGateThreads = 256;  // Each takes a chunk. Grid x counts the rows.

/// The most query heads in one block of `decode`, and the most blocks in a cluster.
FOVEAL_HOST_DEVICE constexpr int decode_rows(int width) { return width <= 128 ? 16 : 8; }
inline constexpr int kDecodeCluster = 8;

struct DecodeParams {
  HeadShape heads;
  NewTokens tokens;
  Sequences sequences;
  Cache cache;
  ScoreRule rule;
  HeadRows out;
  int cluster = 1;                // A power of two.
  int target_splits = 0;          // Splits of the whole batch that would fill the GPU.
  float* split_values = nullptr;  // [split][query head][width]
  float* split_totals = nullptr;  // [split][query head][reference, sum]
  unsigned* arrivals = nullptr;   // [sequence][grid x] Zero between launches.
  /// Set if the sequences of the launch are rows, whose keys and values the launch before it
  /// writes: [rows] the entry of `table_starts` for each. `last_visible` gives their lengths.
  const int32_t* row_sequences = nullptr;
  GateAndRounding epilogue;
};

template <class Params>
struct AttentionKernel {
  void (*function)(Params) = nullptr;
  int threads = 0;
  size_t shared_bytes = 0;
};

struct FlashKernel : AttentionKernel<FlashParams> {
  int tile_rows = 0;
  bool persistent = false;  // It takes at most one block for each SM.
};

AttentionKernel<StageParams> stage_kernel(DType dtype, int width);
AttentionKernel<GateParams> gate_kernel(DType dtype);
AttentionKernel<DecodeParams> decode_kernel(DType dtype, int width, bool fp8);
FlashKernel flash_kernel(DType dtype, int width);
FlashKernel hopper_flash_kernel(DType dtype, int width);

/// A variant of `hopper_flash_kernel` whose tiles have twice the rows, each of which takes three
/// quarters of the time. Only for segments, up to kMaxTallWidth.
FlashKernel tall_flash_kernel(DType dtype, const HeadShape& heads);
inline constexpr int kMaxTallWidth = 80;

}  // namespace foveal::cuda
