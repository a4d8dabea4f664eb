// Memory-bound, warp-specialized GEMM for any GPU: out = epilogue(x weightᵀ). Chosen for a Linear
// with a 16-bit weight and up to 16 tokens, unless the GEMV takes it (choose.cc).
//
// One block on each SM owns a run of outputs. It walks them a weight tile at a time, and each tile
// a chunk of inputs at a time. Its warps have three roles, joined by a ring in shared memory:
//  - Weight copiers start at once, while the kernels before this one still run.
//  - Token copiers first wait for those kernels.
//  - MMA warps split K in steps of 32 inputs, with the weights as the A operand, and add their
//    partial sums in order at the end of a tile.
// A stage has one padded row for each of the tile's weight rows (gates, then ups), then one for
// each token. Rows past the end of the last tile hold garbage, whose sums are never read.

#include <algorithm>

#include "backends/cuda/gemm/kernels.h"
#include "backends/cuda/kernels/activation.cuh"
#include "backends/cuda/kernels/elements.cuh"
#include "backends/cuda/kernels/reduce.cuh"
#include "backends/cuda/ptx/async_copy.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/ptx/tensor_core.cuh"

namespace foveal::cuda {
namespace {

// One step of an MMA warp is two m16n8k16 instructions deep.
constexpr int kStepRows = 16;
constexpr int kStepTokens = 8;
constexpr int kMaxTokenSteps = kMaxSkinnyRows / kStepTokens;
constexpr int kElementBytes = 2;
constexpr int kStepBytes = kSkinnyStepInputs * kElementBytes;

// Warps in each role.
constexpr int kMmaWarps = 8;
constexpr int kCopiers = 4;
constexpr int kThreads = (kMmaWarps + 2 * kCopiers) * kWarpSize;

/// A round is one step of every MMA warp. A chunk is a whole number of rounds, so that the same
/// warp takes an input whatever the chunk's length.
constexpr int kRoundBytes = kMmaWarps * kStepBytes;
constexpr int kMaxChunkBytes = 4 * kRoundBytes;
constexpr int kMinStages = 3;
constexpr int kMaxStages = kThreads / kWarpSize;

/// A block takes nearly all the shared memory of its SM, even if it needs less. Blocks have equal
/// work, so two on one SM would finish long after the others.
constexpr int kMaxSharedBytes = 210 << 10;

/// The most steps of weight rows in a tile. Every tile reads all the tokens and ends with a
/// reduction, so low tiles are slow.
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
  bool use_tma;  // For the weights.

  /// The padding puts eight consecutive rows in different banks.
  FOVEAL_HOST_DEVICE int stage_row_bytes() const { return chunk_bytes + 16; }
  /// After the ring come a tile's partial sums, as [token][MMA warp][tile row] floats.
  FOVEAL_HOST_DEVICE int token_partials() const { return kMmaWarps * tile_rows + 4; }
  FOVEAL_HOST_DEVICE int partials_bytes() const {
    return in.rows * token_partials() * sizeof(float);
  }
};

struct StageBarriers {
  Mbarrier filled;
  Mbarrier emptied;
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
  __device__ uint32_t address() const { return ring + stage * p.stage_bytes; }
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

/// Copies the current chunk of `count` rows of `matrix` to the stage. The copier warps take turns.
__device__ void copy_rows(const Walk& at, int copier, const Matrix& matrix, int first_row,
                          int count, int first_stage_row) {
  const int bytes = at.bytes();
  const int64_t row_bytes = matrix.stride * kElementBytes;
  uint32_t to = at.address() + (first_stage_row + copier) * at.p.stage_row_bytes();
  const char* from =
      static_cast<const char*>(matrix.data) + (first_row + copier) * row_bytes + at.offset;
#pragma unroll 1
  for (int i = copier; i < count; i += kCopiers) {
#pragma unroll
    for (int piece = 0; piece < kMaxChunkBytes / (kWarpSize * 16); ++piece) {
      const int offset = (piece * kWarpSize + lane()) * 16;
      if (offset < bytes) copy_16_bytes(to + offset, from + offset);
    }
    to += kCopiers * at.p.stage_row_bytes();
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

/// One thread copies one weight row by TMA. Unlike `copy_rows` it can mark the bytes evict-first,
/// which leaves the L2 cache to what the small kernels around this one read.
__device__ void copy_row_by_tma(const Walk& at, int stage_row) {
  const Params& p = at.p;
  const bool up = stage_row >= p.tile_outputs;
  const int output = up ? stage_row - p.tile_outputs : stage_row;
  if (stage_row >= p.tile_rows || output >= at.outputs()) return;
  const int64_t row = (up ? p.out.cols : 0) + at.output + output;
  const char* from =
      static_cast<const char*>(p.weight.data) + row * p.weight.stride * kElementBytes;
  at.barriers().filled.expect(at.bytes());
  copy_bulk(at.address() + stage_row * p.stage_row_bytes(), from + at.offset, at.bytes(),
            CachePolicy::read_once(), at.barriers().filled);
}

__device__ void copy_weights(const Walk& start, int copier) {
  const Params& p = start.p;
  fill_stages(start, [&](const Walk& at) {
    if (p.use_tma) return copy_row_by_tma(at, lane() * kCopiers + copier);
    copy_rows(at, copier, p.weight, at.output, at.outputs(), 0);
    if (!p.epilogue.gated) return;
    copy_rows(at, copier, p.weight, p.out.cols + at.output, at.outputs(), p.tile_outputs);
  });
}

__device__ void copy_tokens(const Walk& start, int copier) {
  const Params& p = start.p;
  wait_for_inputs();
  fill_stages(start,
              [&](const Walk& at) { copy_rows(at, copier, p.in, 0, p.in.rows, p.tile_rows); });
}

/// One MMA warp's partial sums for a tile.
template <class T, int kTokenSteps>
class MmaWarp {
 public:
  /// Lanes past the last weight row or token read that one again.
  __device__ MmaWarp(const Params& p, int warp) : p_(p), warp_(warp) {
#pragma unroll
    for (int r = 0; r < kRowSteps; ++r) {
      const int stage_row = min(r * kStepRows + lane() % kStepRows, p.tile_rows - 1);
      weight_offsets_[r] = stage_row * p.stage_row_bytes() + lane() / kStepRows * 16;
    }
#pragma unroll
    for (int t = 0; t < kTokenSteps; ++t) {
      const int stage_row =
          p.tile_rows + min(t * kStepTokens + lane() % kStepTokens, p.in.rows - 1);
      token_offsets_[t] = stage_row * p.stage_row_bytes() + lane() / kStepTokens * 16;
    }
  }

  __device__ void add_stage(uint32_t address, int bytes) {
#pragma unroll 1
    for (int offset = warp_ * kStepBytes; offset < bytes; offset += kRoundBytes) {
      uint32_t tokens[kTokenSteps][4];
#pragma unroll
      for (int t = 0; t < kTokenSteps; ++t) {
        load_matrices(tokens[t], address + offset + token_offsets_[t]);
      }
#pragma unroll
      for (int i = 0; i < 2 * kRowSteps; ++i) {
        const int depth = i / kRowSteps;
        const int r = i % kRowSteps;
        uint32_t weights[4];
        load_matrices(weights, address + offset + weight_offsets_[r] + depth * kStepBytes / 2);
#pragma unroll
        for (int t = 0; t < kTokenSteps; ++t) {
          mma<T>(sums_[t][r], weights, tokens[t][2 * depth], tokens[t][2 * depth + 1]);
        }
      }
    }
  }

  /// Writes the sums to shared memory, and zeroes them for the next tile.
  __device__ void hand_over(float* partials) {
#pragma unroll
    for (int t = 0; t < kTokenSteps; ++t) {
#pragma unroll
      for (int i = 0; i < kRowSteps * 4; ++i) {
        const int token = t * kStepTokens + lane() % 4 * 2 + i % 2;
        const int row = i / 2 * 8 + lane() / 4;
        float& sum = sums_[t][i / 4][i % 4];
        if (token < p_.in.rows && row < p_.tile_rows) {
          partials[token * p_.token_partials() + warp_ * p_.tile_rows + row] = sum;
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

__device__ void sync_mma_warps() {
  asm volatile("bar.sync 1, %0;" ::"n"(kMmaWarps * kWarpSize) : "memory");
}

/// Adds up the partial sums and applies the epilogue: a warp to a token, and a lane to an output.
template <class T>
__device__ void write_outputs(const Params& p, const float* partials, int warp, int first_output,
                              int outputs) {
  const T* bias = static_cast<const T*>(p.epilogue.bias.data);
#pragma unroll 1
  for (int token = warp; token < p.in.rows; token += kMmaWarps) {
#pragma unroll 1
    for (int i = lane(); i < outputs; i += kWarpSize) {
      const auto total = [&](int tile_row, int weight_row) {
        const float* partial = partials + token * p.token_partials() + tile_row;
        float sum = 0;
#pragma unroll
        for (int from = 0; from < kMmaWarps; ++from) sum += partial[from * p.tile_rows];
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
__device__ void multiply(Walk at, float* partials, int warp) {
  MmaWarp<T, kTokenSteps> mma_warp(at.p, warp);
  wait_for_inputs();
  while (!at.done()) {
    const int first_output = at.output;
    const int outputs = at.outputs();
#pragma unroll 1
    for (; at.output == first_output; at.advance()) {
      at.barriers().filled.wait(at.parity);
      mma_warp.add_stage(at.address(), at.bytes());
      __syncwarp();
      if (lane() == 0) at.barriers().emptied.arrive();
    }
    mma_warp.hand_over(partials);
    sync_mma_warps();
    write_outputs<T>(at.p, partials, warp, first_output, outputs);
    sync_mma_warps();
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
    barriers[warp].emptied.start(kMmaWarps);
  }
  __syncthreads();

  const Walk start{p, barriers, shared_address(ring)};
  if (warp < kCopiers) {
    copy_weights(start, warp);
  } else if (warp < 2 * kCopiers) {
    copy_tokens(start, warp - kCopiers);
  } else {
    auto* partials = reinterpret_cast<float*>(ring + p.stages * p.stage_bytes);
    multiply<T, kTokenSteps>(start, partials, warp - 2 * kCopiers);
  }
}

auto kernel_for(DType dtype, int token_steps) {
  const bool f16 = dtype == DType::kFloat16;
  if (token_steps == 1)
    return f16 ? skinny_gemm_kernel<half, 1> : skinny_gemm_kernel<nv_bfloat16, 1>;
  return f16 ? skinny_gemm_kernel<half, kMaxTokenSteps>
             : skinny_gemm_kernel<nv_bfloat16, kMaxTokenSteps>;
}

size_t shared_bytes(const Context& context) {
  const size_t barrier_bytes = kMaxStages * sizeof(StageBarriers);
  return std::min<size_t>(kMaxSharedBytes,
                          context.properties().sharedMemPerBlockOptin - barrier_bytes);
}

/// Divides the outputs evenly among the SMs, and a block's outputs evenly among its tiles.
void plan_tiles(const Context& context, Params& p) {
  const int halves = p.epilogue.gated ? 2 : 1;
  p.block_outputs = round_up(ceil_div(p.out.cols, context.properties().multiProcessorCount), 4);
  const int tiles = ceil_div(p.block_outputs, kRowSteps * kStepRows / halves);
  p.tile_outputs = ceil_div(p.block_outputs, tiles);
  p.tile_rows = p.tile_outputs * halves;
}

/// Picks the longest chunk that leaves enough stages.
void plan_ring(int bytes, Params& p) {
  for (p.chunk_bytes = kMaxChunkBytes;; p.chunk_bytes -= kRoundBytes) {
    p.stage_bytes = (p.tile_rows + p.in.rows) * p.stage_row_bytes();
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

void run_skinny_gemm(const Context& context, const GroupedGemm& gemm) {
  Params p{
      .weight = gemm.dense_weight(), .epilogue = gemm.epilogue, .in = gemm.in, .out = gemm.out};
  p.use_tma = context.hopper();
  const int token_steps = ceil_div(p.in.rows, kStepTokens);
  plan_tiles(context, p);
  plan_ring(static_cast<int>(shared_bytes(context)) - p.partials_bytes(), p);
  context.launch(kernel_for(p.in.dtype, token_steps),
                 {.grid = dim3(ceil_div(p.out.cols, p.block_outputs)),
                  .block = kThreads,
                  .shared_bytes = shared_bytes(context)},
                 p);
}

}  // namespace foveal::cuda
