// A block owns a run of outputs and walks it a tile at a time, and each tile a chunk of inputs at
// a time. Its warps have three roles, joined by a ring of stages in shared memory:
//  - Weight copiers start at once, while the kernels before this one still run.
//  - Token copiers first wait for those kernels.
//  - Multipliers take turns at steps of 32 inputs, with the weights as the tensor cores' tall
//    operand, and add up their shares in order at the end of a tile.
// A stage is one padded line for each of the tile's weight rows (gates, then ups), then one for
// each token. Lines past the end of the last tile hold garbage, whose sums are never read.

#include <algorithm>

#include "backends/cuda/gemm/skinny.h"
#include "backends/cuda/kernels/activation.cuh"
#include "backends/cuda/kernels/elements.cuh"
#include "backends/cuda/kernels/reduce.cuh"
#include "backends/cuda/ptx/async_copy.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/ptx/tensor_core.cuh"

namespace foveal::cuda {
namespace {

// One step of a multiplier is two instructions deep.
constexpr int kStepRows = 16;
constexpr int kStepTokens = 8;
constexpr int kStepInputs = 32;
constexpr int kElementBytes = 2;
constexpr int kStepBytes = kStepInputs * kElementBytes;

// Warps in each role.
constexpr int kMultipliers = 8;
constexpr int kCopiers = 4;
constexpr int kThreads = (kMultipliers + 2 * kCopiers) * kWarpSize;

/// With more tokens, reading them from the L2 cache again for every tile costs more than cuBLASLt
/// loses elsewhere.
constexpr int kMaxTokenSteps = 2;

/// A chunk is a whole number of rounds, so that the same multiplier takes an input whatever the
/// chunk's length.
constexpr int kRoundBytes = kMultipliers * kStepBytes;
constexpr int kMaxChunkBytes = 4 * kRoundBytes;
constexpr int kMinStages = 3;
constexpr int kMaxStages = kThreads / kWarpSize;

/// A block takes nearly all the shared memory of its SM, even if it needs less. Blocks
/// have equal work, so two on one SM would finish long after the others.
constexpr int kMaxSharedBytes = 210 << 10;

/// In a tile. Every tile reads all the tokens and ends with a hand-over, so it should not be low.
constexpr int kRowSteps = 3;

struct Params {
  Matrix weight;
  Epilogue epilogue;
  Matrix in;
  Matrix out;
  int block_outputs;
  int tile_outputs;
  int tile_rows;
  int chunk_bytes;
  int stage_bytes;
  int stages;
  bool bulk;  // The copy engine brings the weights.

  /// The padding puts eight consecutive lines in different banks.
  FOVEAL_HOST_DEVICE int line_bytes() const { return chunk_bytes + 16; }
  /// After the ring come the shares of a tile, as [token][multiplier][tile row] floats.
  FOVEAL_HOST_DEVICE int token_shares() const { return kMultipliers * tile_rows + 4; }
  FOVEAL_HOST_DEVICE int shares_bytes() const { return in.rows * token_shares() * sizeof(float); }
};

struct StageBarriers {
  PhaseBarrier filled;
  PhaseBarrier emptied;
};

/// Where a warp is in its block's work. All roles take the same walk.
struct Walk {
  const Params& p;
  StageBarriers* all_barriers;
  uint32_t ring;
  int output = blockIdx.x * p.block_outputs;
  int end = min(output + p.block_outputs, p.out.cols);
  int offset = 0;  // In bytes along a row.
  int stage = 0;
  int parity = 0;

  __device__ bool done() const { return output >= end; }
  __device__ int outputs() const { return min(p.tile_outputs, end - output); }
  __device__ int bytes() const { return min(p.chunk_bytes, p.in.cols * kElementBytes - offset); }
  __device__ uint32_t lines() const { return ring + stage * p.stage_bytes; }
  __device__ StageBarriers& barriers() const { return all_barriers[stage]; }

  __device__ void advance() {
    if (++stage == p.stages) {
      stage = 0;
      parity ^= 1;
    }
    offset += p.chunk_bytes;
    if (offset >= p.in.cols * kElementBytes) {
      offset = 0;
      output += p.tile_outputs;
    }
  }
};

__device__ int lane() { return threadIdx.x % kWarpSize; }

/// Fills lines from `first_line` on with the current chunk of `count` rows, or this warp's share.
__device__ void copy_lines(const Walk& at, int copier, const Matrix& matrix, int first_row,
                           int count, int first_line) {
  const int bytes = at.bytes();
  const int64_t row_bytes = matrix.stride * kElementBytes;
  uint32_t to = at.lines() + (first_line + copier) * at.p.line_bytes();
  const char* from =
      static_cast<const char*>(matrix.data) + (first_row + copier) * row_bytes + at.offset;
#pragma unroll 1
  for (int i = copier; i < count; i += kCopiers) {
#pragma unroll
    for (int piece = 0; piece < kMaxChunkBytes / (kWarpSize * 16); ++piece) {
      const int offset = (piece * kWarpSize + lane()) * 16;
      if (offset < bytes) copy_16_bytes(to + offset, from + offset);
    }
    to += kCopiers * at.p.line_bytes();
    from += kCopiers * row_bytes;
  }
}

/// Calls `copy` for each stage as it falls free.
template <class Copy>
__device__ void fill_stages(Walk at, Copy copy) {
#pragma unroll 1
  for (; !at.done(); at.advance()) {
    at.barriers().emptied.wait(at.parity ^ 1);
    copy(at);
    at.barriers().filled.arrive_after_copies();
  }
  finish_copies();
}

/// A thread has the copy engine fill one weight line. Unlike `copy_lines` it can mark them as read
/// once, which leaves the L2 cache to what the small kernels around this one read.
__device__ void copy_line_in_bulk(const Walk& at, int line) {
  const Params& p = at.p;
  const bool up = line >= p.tile_outputs;
  const int output = up ? line - p.tile_outputs : line;
  if (line >= p.tile_rows || output >= at.outputs()) return;
  const int64_t row = (up ? p.out.cols : 0) + at.output + output;
  const char* from =
      static_cast<const char*>(p.weight.data) + row * p.weight.stride * kElementBytes;
  at.barriers().filled.expect(at.bytes());
  copy_bulk(at.lines() + line * p.line_bytes(), from + at.offset, at.bytes(),
            CachePolicy::read_once(), at.barriers().filled);
}

__device__ void copy_weights(const Walk& start, int copier) {
  const Params& p = start.p;
  fill_stages(start, [&](const Walk& at) {
    if (p.bulk) return copy_line_in_bulk(at, lane() * kCopiers + copier);
    copy_lines(at, copier, p.weight, at.output, at.outputs(), 0);
    if (!p.epilogue.gated) return;
    copy_lines(at, copier, p.weight, p.out.cols + at.output, at.outputs(), p.tile_outputs);
  });
}

__device__ void copy_tokens(const Walk& start, int copier) {
  const Params& p = start.p;
  wait_for_inputs();
  fill_stages(start,
              [&](const Walk& at) { copy_lines(at, copier, p.in, 0, p.in.rows, p.tile_rows); });
}

/// One multiplier's sums for a tile.
template <class T, int kTokenSteps>
class Multiplier {
 public:
  /// Lanes past the last line of their kind read that line again.
  __device__ Multiplier(const Params& p, int warp) : p_(p), warp_(warp) {
#pragma unroll
    for (int r = 0; r < kRowSteps; ++r) {
      const int line = min(r * kStepRows + lane() % kStepRows, p.tile_rows - 1);
      weight_offsets_[r] = line * p.line_bytes() + lane() / kStepRows * 16;
    }
#pragma unroll
    for (int t = 0; t < kTokenSteps; ++t) {
      const int line = p.tile_rows + min(t * kStepTokens + lane() % kStepTokens, p.in.rows - 1);
      token_offsets_[t] = line * p.line_bytes() + lane() / kStepTokens * 16;
    }
  }

  __device__ void add_stage(uint32_t lines, int bytes) {
#pragma unroll 1
    for (int offset = warp_ * kStepBytes; offset < bytes; offset += kRoundBytes) {
      uint32_t tokens[kTokenSteps][4];
#pragma unroll
      for (int t = 0; t < kTokenSteps; ++t) {
        load_matrices(tokens[t], lines + offset + token_offsets_[t]);
      }
#pragma unroll
      for (int i = 0; i < 2 * kRowSteps; ++i) {
        const int depth = i / kRowSteps;
        const int r = i % kRowSteps;
        uint32_t weights[4];
        load_matrices(weights, lines + offset + weight_offsets_[r] + depth * kStepBytes / 2);
#pragma unroll
        for (int t = 0; t < kTokenSteps; ++t) {
          mma<T>(sums_[t][r], weights, tokens[t][2 * depth], tokens[t][2 * depth + 1]);
        }
      }
    }
  }

  /// Leaves the sums at zero for the next tile.
  __device__ void hand_over(float* shares) {
#pragma unroll
    for (int t = 0; t < kTokenSteps; ++t) {
#pragma unroll
      for (int i = 0; i < kRowSteps * 4; ++i) {
        const int token = t * kStepTokens + lane() % 4 * 2 + i % 2;
        const int row = i / 2 * 8 + lane() / 4;
        float& sum = sums_[t][i / 4][i % 4];
        if (token < p_.in.rows && row < p_.tile_rows) {
          shares[token * p_.token_shares() + warp_ * p_.tile_rows + row] = sum;
        }
        sum = 0;
      }
    }
  }

 private:
  const Params& p_;
  int warp_;
  uint32_t weight_offsets_[kRowSteps];
  uint32_t token_offsets_[kTokenSteps];
  float sums_[kTokenSteps][kRowSteps][4] = {};
};

__device__ void sync_multipliers() {
  asm volatile("bar.sync 1, %0;" ::"n"(kMultipliers * kWarpSize) : "memory");
}

/// Adds up the shares and applies the epilogue: a warp to a token, and a lane to an output.
template <class T>
__device__ void write_outputs(const Params& p, const float* shares, int warp, int first_output,
                              int outputs) {
  const T* bias = static_cast<const T*>(p.epilogue.bias.data);
#pragma unroll 1
  for (int token = warp; token < p.in.rows; token += kMultipliers) {
#pragma unroll 1
    for (int i = lane(); i < outputs; i += kWarpSize) {
      const auto total = [&](int tile_row, int weight_row) {
        const float* share = shares + token * p.token_shares() + tile_row;
        float sum = 0;
#pragma unroll
        for (int from = 0; from < kMultipliers; ++from) sum += share[from * p.tile_rows];
        return bias ? sum + static_cast<float>(bias[weight_row]) : sum;
      };
      const int output = first_output + i;
      float value = activated(p.epilogue.activation, total(i, output));
      if (p.epilogue.gated) value *= total(p.tile_outputs + i, p.out.cols + output);
      store(p.out, token, output, value);
    }
  }
}

template <class T, int kTokenSteps>
__device__ void multiply(Walk at, float* shares, int warp) {
  Multiplier<T, kTokenSteps> multiplier(at.p, warp);
  wait_for_inputs();
  while (!at.done()) {
    const int first_output = at.output;
    const int outputs = at.outputs();
#pragma unroll 1
    for (; at.output == first_output; at.advance()) {
      at.barriers().filled.wait(at.parity);
      multiplier.add_stage(at.lines(), at.bytes());
      __syncwarp();
      if (lane() == 0) at.barriers().emptied.arrive();
    }
    multiplier.hand_over(shares);
    sync_multipliers();
    write_outputs<T>(at.p, shares, warp, first_output, outputs);
    sync_multipliers();
  }
}

template <class T, int kTokenSteps>
__global__ void __launch_bounds__(kThreads, 1)
    skinny_gemm_kernel(const __grid_constant__ Params p) {
  extern __shared__ __align__(128) char ring[];
  __shared__ StageBarriers barriers[kMaxStages];
  let_next_start();
  // The shuffle tells the compiler that a warp's lanes agree.
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);
  if (lane() == 0) {
    barriers[warp].filled.start(2 * kCopiers * kWarpSize);
    barriers[warp].emptied.start(kMultipliers);
  }
  __syncthreads();

  const Walk start{p, barriers, shared_address(ring)};
  if (warp < kCopiers) {
    copy_weights(start, warp);
  } else if (warp < 2 * kCopiers) {
    copy_tokens(start, warp - kCopiers);
  } else {
    auto* shares = reinterpret_cast<float*>(ring + p.stages * p.stage_bytes);
    multiply<T, kTokenSteps>(start, shares, warp - 2 * kCopiers);
  }
}

template <class T>
auto kernel_for(int token_steps) {
  return token_steps == 1 ? skinny_gemm_kernel<T, 1> : skinny_gemm_kernel<T, kMaxTokenSteps>;
}

auto kernel_for(DType dtype, int token_steps) {
  return dtype == DType::kFloat16 ? kernel_for<half>(token_steps)
                                  : kernel_for<nv_bfloat16>(token_steps);
}

size_t shared_bytes(const Context& context) {
  const size_t barrier_bytes = kMaxStages * sizeof(StageBarriers);
  return std::min<size_t>(kMaxSharedBytes,
                          context.properties().sharedMemPerBlockOptin - barrier_bytes);
}

/// Deals the outputs evenly to the SMs, and a block's share evenly to its tiles.
void plan_tiles(const Context& context, Params& p) {
  const int halves = p.epilogue.gated ? 2 : 1;
  p.block_outputs = round_up(ceil_div(p.out.cols, context.properties().multiProcessorCount), 4);
  const int tiles = ceil_div(p.block_outputs, kRowSteps * kStepRows / halves);
  p.tile_outputs = ceil_div(p.block_outputs, tiles);
  p.tile_rows = p.tile_outputs * halves;
}

/// Takes the longest lines that leave enough stages.
void plan_ring(int bytes, Params& p) {
  for (p.chunk_bytes = kMaxChunkBytes;; p.chunk_bytes -= kRoundBytes) {
    p.stage_bytes = (p.tile_rows + p.in.rows) * p.line_bytes();
    p.stages = std::min(bytes / p.stage_bytes, kMaxStages);
    if (p.stages >= kMinStages || p.chunk_bytes == kRoundBytes) return;
  }
}

}  // namespace

void prepare_skinny_gemm(Context& context) {
  for (int token_steps = 1; token_steps <= kMaxTokenSteps; ++token_steps) {
    context.prepare(kernel_for(context.dtype(), token_steps), shared_bytes(context));
  }
}

bool suits_skinny_gemm(const Matrix& in) {
  return in.rows <= kMaxTokenSteps * kStepTokens && in.cols % kStepInputs == 0 && holds_packs(in);
}

void run_skinny_gemm(const Context& context, Matrix weight, const Epilogue& epilogue, Matrix in,
                     Matrix out) {
  Params p{.weight = weight, .epilogue = epilogue, .in = in, .out = out, .bulk = context.hopper()};
  const int token_steps = ceil_div(in.rows, kStepTokens);
  plan_tiles(context, p);
  plan_ring(static_cast<int>(shared_bytes(context)) - p.shares_bytes(), p);
  context.launch(kernel_for(in.dtype, token_steps),
                 {.grid = dim3(ceil_div(out.cols, p.block_outputs)),
                  .block = kThreads,
                  .shared_bytes = shared_bytes(context)},
                 p);
}

}  // namespace foveal::cuda
