#pragma once

// The gated delta rule's kernels and their arguments.
//
// With heads of kDeltaHead and kDeltaTaps taps, decoding sequences take the single launch `step`.
// Prompts are cut into chunks: `prepare` does the work on q and k that needs no state, for every
// chunk at once, and then a scan carries the state through the chunks. On sm_90 the scan also
// convolves v, normalizes and gates; elsewhere `prepare` and a third launch, `finish`, do that.
// `general` does the whole op for any sizes, a token at a time.
//
// A piece is one value head's state for one sequence:
//   - Sᵀ as float32 [value_size][key_size], as it was after the sequence's first `settled` tokens;
//   - a PieceHeader;
//   - a log of the tokens since, each as float32 [key_size] k, [value_size] change, then its decay.
//     Replaying one turns row j of Sᵀ into decay × row + change[j] × k;
//   - the convolution's last inputs in the model's type, as a ring of [q, k and v channels] that is
//     indexed by token. Value heads that share q and k each keep a copy of theirs, so that no block
//     of a step reads what another writes.
// A decode step is bound by memory, and the log lets it write Sᵀ only once in several tokens. Its
// own tokens always stay in the log, so the next step may resume after any of them.

#include <cstddef>
#include <cstdint>

#include "backends/cuda/gemm/rounded_rows.h"
#include "base/types.h"
#include "ops/delta_rule.h"

namespace foveal::cuda {

inline constexpr int kDeltaHead = 128;
inline constexpr int kDeltaTaps = 4;
inline constexpr int kLargestDeltaHead = 256;

inline constexpr int kMaxDeltaDecodeTokens = 16;

inline constexpr int kDeltaChunk = 64;  // Tokens.

/// Sequences that one launch of `prepare` or `scan` takes. Each may end in a chunk that is nearly
/// empty, so this bounds the scratch memory. It is at most a warp's lanes.
inline constexpr int kDeltaPassSequences = 32;

/// Blocks of `scan` that share one head's value channels.
inline constexpr int kDeltaSlices = 2;

/// Heads, of one token each, in a block of `finish`.
inline constexpr int kDeltaFinishHeads = 16;

struct alignas(16) PieceHeader {
  int settled;
  int carried;  // From `prepare` to `scan`: the log entries that the stored Sᵀ still lacks.
};

struct DeltaLayer {
  int key_heads = 0;
  int value_heads = 0;
  int group = 0;  // Value heads for each key head.
  int key_size = 0;
  int value_size = 0;
  int taps = 0;
  const float* convolution = nullptr;  // [channels][taps]
  const float* decay_log = nullptr;
  const float* step_bias = nullptr;
  const float* norm_weight = nullptr;  // With its offset.
  float norm_epsilon = 0;
  int settle_tokens = 0;  // A step that finds this many in the log stores Sᵀ.
  int log_tokens = 0;
  int ring_tokens = 0;

  FOVEAL_HOST_DEVICE int channels() const { return 2 * key_size + value_size; }
  FOVEAL_HOST_DEVICE int entry_floats() const { return key_size + value_size + 4; }

  /// Bytes from the start of a piece.
  FOVEAL_HOST_DEVICE int header_offset() const { return round_up(4 * key_size * value_size, 16); }
  FOVEAL_HOST_DEVICE int log_offset() const { return header_offset() + sizeof(PieceHeader); }
  FOVEAL_HOST_DEVICE int ring_offset() const {
    return log_offset() + 4 * log_tokens * entry_floats();
  }
  FOVEAL_HOST_DEVICE int piece_bytes() const {
    return ring_offset() + 2 * ring_tokens * channels();
  }
};

/// One head of a chunk's tokens, as two halves of its channels. Each half has wgmma's 128-byte
/// swizzle.
struct alignas(16) ChunkRows {
  static constexpr int kHalfBytes = kDeltaChunk * 128;

  /// Bytes from the start to 8 channels of a token.
  FOVEAL_HOST_DEVICE static constexpr int offset(int token, int pack) {
    return pack / 8 * kHalfBytes + token * 128 + (pack % 8 ^ token % 8) * 16;
  }

  std::byte bytes[2 * kHalfBytes];
};

/// What `prepare` leaves for a key head. Both have unit length, and are zero past the last token.
struct ChunkKeys {
  ChunkRows queries;
  ChunkRows keys;
};

/// What `prepare` leaves for a value head. Let d(t, j) be the decay from token j to token t, S the
/// state before the chunk, and r_t = v_t - d(t, -1) Sᵀk_t. With A[t][j] = d(t, j) k_t·k_j for j <
/// t, the tokens' changes to the state are (I + beta A)⁻¹ beta r. Two lower triangular matrices
/// follow:
///   kChanges × r gives those changes, each decayed to the end of the chunk;
///   kOutputs × r gives what they add to the outputs.
struct ChunkMixing {
  enum Kind { kChanges, kOutputs };

  /// 16 x 16 entries of both, as [row / 8][kind][column / 8] matrices of 8 x 8.
  struct alignas(16) Block {
    uint32_t pairs[2][2][2][32];
  };

  static constexpr int kSide = kDeltaChunk / 16;  // In blocks.

  /// The blocks on and below the diagonal lie by columns.
  FOVEAL_HOST_DEVICE static constexpr int index(int row, int column) {
    return column * (2 * kSide - 1 - column) / 2 + row;
  }

  Block blocks[kSide * (kSide + 1) / 2];
  float from_start[kDeltaChunk];  // d(t, -1)
};

struct DeltaParams {
  DeltaLayer layer;
  DeviceBatch batch;
  StatePages pages;
  DeltaRule::Inputs in;
  Matrix out;
  RoundedRows rounded;     // For `step` and the scan of sm_90 to write `out` to as well.
  int first_sequence = 0;  // The sequences of a launch of `general`, `prepare` or `scan`.
  int sequences = 0;
  int first_prompt_row = 0;
  int sms = 0;  // The GPU's, by which a block knows which later block's inputs to prefetch.
  ChunkKeys* keys = nullptr;      // [chunk][key head]
  ChunkMixing* mixing = nullptr;  // [chunk][value head]
};

struct DeltaKernel {
  void (*function)(DeltaParams) = nullptr;
  int threads = 0;
  size_t shared_bytes = 0;
  unsigned cluster = 1;
};

/// The grid of these two is (value heads, sequences).
DeltaKernel delta_step_kernel(DType dtype, int log_tokens, int decode_tokens);
DeltaKernel delta_general_kernel();

/// The grid is (key heads, chunks or more). With the value heads added to x, it leaves v in `out`.
DeltaKernel delta_prepare_kernel(DType dtype);

/// The grid of these two is (value heads × kDeltaSlices, sequences). The first replaces v with
/// o × sqrt(key_size).
DeltaKernel delta_scan_kernel(DType dtype);
DeltaKernel delta_scan_sm90_kernel(DType dtype);

/// The grid covers the heads of every row past those of the decoding sequences.
DeltaKernel delta_finish_kernel(DType dtype);

}  // namespace foveal::cuda
