// A block owns a run of outputs and walks it a tile at a time, and each tile a chunk of inputs at
// a time. Its warps have three roles, joined by a ring of stages in shared memory:
//  - Weight copiers start at once, while the kernels before this one still run.
//  - Token copiers first wait for those kernels.
//  - Multipliers take every kMultipliers-th step of 16 inputs each, with the weights as the tensor
//    cores' tall operand, and add up their shares in order at the end of a tile.
// A stage is one padded line for each of the tile's weight rows (gates, then ups), then one for
// each token. Lines past the end of the last tile hold garbage, whose sums are never read.

#include <algorithm>
#include <cstdlib>
#include <type_traits>

#include "backends/cuda/dependent_launch.cuh"
#include "backends/cuda/kernels/activation.cuh"
#include "backends/cuda/kernels/async_copy.cuh"
#include "backends/cuda/kernels/elements.cuh"
#include "backends/cuda/kernels/reduce.cuh"
#include "backends/cuda/kernels/small_product.h"

namespace foveal::cuda {
namespace {

int tune(const char* name, int fallback) {  // TUNE
  const char* value = std::getenv(name);
  return value ? std::atoi(value) : fallback;
}

// The shape of one tensor core instruction.
constexpr int kStepRows = 16;
constexpr int kStepTokens = 8;
constexpr int kStepInputs = 16;

constexpr int kElementBytes = 2;
constexpr int kMultipliers = 4;  // Warps.
constexpr int kMaxCopiers = 4;   // Warps in each of the two copying roles.
constexpr int kMaxStages = 16;
constexpr int kMaxTileRows = 64;
constexpr int kSharePitch = kMaxTileRows + 4;  // Spreads a warp's stores over all banks.

constexpr FOVEAL_HOST_DEVICE int max_tile_rows(int token_steps) {
  return token_steps == 1 ? kMaxTileRows / 2 : kMaxTileRows;
}

struct Params {
  Matrix weight;
  Epilogue epilogue;
  Matrix in;
  Matrix out;
  int block_outputs;
  int tile_outputs;
  int chunk;  // Inputs in a stage; a multiple of kMultipliers × kStepInputs.
  int stages;
  bool bulk;                                       // Whether to use the copy engine.
  int copiers, lead, evict, prefetch, pace, skip;  // TUNE

  FOVEAL_HOST_DEVICE int halves() const { return epilogue.gated ? 2 : 1; }
  FOVEAL_HOST_DEVICE int tile_rows() const { return tile_outputs * halves(); }
  /// The padding puts eight consecutive lines in different banks.
  FOVEAL_HOST_DEVICE int line_bytes() const { return chunk * kElementBytes + 16; }
  FOVEAL_HOST_DEVICE int stage_bytes() const { return (tile_rows() + in.rows) * line_bytes(); }
};

struct Shared {
  PhaseBarrier filled[kMaxStages];
  PhaseBarrier emptied[kMaxStages];
  float shares[kMultipliers][kStepTokens][kSharePitch];
};

/// Where a warp is in its block's work. All roles take the same walk.
struct Walk {
  const Params& p;
  uint32_t ring;
  int output = blockIdx.x * p.block_outputs;
  int end = min(output + p.block_outputs, p.out.cols);
  int input = 0;
  int stage = 0;
  int parity = 0;

  __device__ bool done() const { return output >= end; }
  __device__ int outputs() const { return min(p.tile_outputs, end - output); }
  __device__ int inputs() const { return min(p.chunk, p.in.cols - input); }
  __device__ int steps() const {
    return ceil_div(end - output, p.tile_outputs) * ceil_div(p.in.cols, p.chunk);
  }
  __device__ uint32_t line(int index) const {
    return ring + stage * p.stage_bytes() + index * p.line_bytes();
  }
  __device__ const char* source(const Matrix& matrix, int row) const {
    return static_cast<const char*>(matrix.data) + (row * matrix.stride + input) * kElementBytes;
  }

  __device__ void advance() {
    if (++stage == p.stages) {
      stage = 0;
      parity ^= 1;
    }
    input += p.chunk;
    if (input >= p.in.cols) {
      input = 0;
      output += p.tile_outputs;
    }
  }
};

__device__ int lane() { return threadIdx.x % kWarpSize; }

/// Copies this warp's share of the current chunk of `count` rows.
__device__ void copy_lines(const Walk& at, int copier, const Matrix& matrix, int first_row,
                           int count, int first_line, CachePolicy policy, PhaseBarrier& filled) {
  const int kCopiers = at.p.copiers;  // TUNE
  const int bytes = at.inputs() * kElementBytes;
  const uint32_t first_to = at.line(first_line + copier);
  const char* first_from = at.source(matrix, first_row + copier);
  const int to_step = kCopiers * at.p.line_bytes();
  const int64_t from_step = kCopiers * matrix.stride * kElementBytes;
  const auto for_lines = [&](int offset, auto copy) {
    uint32_t to = first_to + offset;
    const char* from = first_from + offset;
#pragma unroll 4
    for (int i = copier; i < count; i += kCopiers, to += to_step, from += from_step) copy(to, from);
  };
  if (!at.p.bulk) {
    for (int offset = lane() * 16; offset < bytes; offset += kWarpSize * 16) {
      for_lines(offset, [](uint32_t to, const char* from) { copy_16_bytes(to, from); });
    }
  } else if (is_elected()) {
    if (copier == 0) filled.expect(count * bytes);
    for_lines(0,
              [&](uint32_t to, const char* from) { copy_bulk(to, from, bytes, policy, filled); });
  }
}

__device__ void report_copies(const Params& p, PhaseBarrier& filled) {
  if (!p.bulk) return filled.arrive_after_copies();
  if (is_elected()) filled.arrive();
}

/// While the ring is full and the inputs are not there, keeps memory busy by filling the L2 cache.
__device__ void prefetch_while_stalled(Walk ahead, const PhaseBarrier& emptied,
                                       CachePolicy policy) {
  const Params& p = ahead.p;
  for (int step = 0; step < p.prefetch && !ahead.done(); ++step, ahead.advance()) {
    __nanosleep(p.pace);
    if (__any_sync(kAllLanes, emptied.has_ended(0))) return;
    for (int half = 0; half < p.halves(); ++half) {
      for (int i = lane(); i < ahead.outputs(); i += kWarpSize) {
        prefetch_bulk(ahead.source(p.weight, half * p.out.cols + ahead.output + i),
                      ahead.inputs() * kElementBytes, policy);
      }
    }
  }
}

__device__ void copy_weights(Walk at, Shared& shared, int copier) {
  const Params& p = at.p;
  const CachePolicy policy = p.evict ? CachePolicy::read_once() : CachePolicy::normal();
  const int steps = at.steps();
  for (int step = 0; step < steps; ++step, at.advance()) {
    if (step == p.stages && copier == 0) prefetch_while_stalled(at, shared.emptied[0], policy);
    shared.emptied[at.stage].wait(at.parity ^ 1);
    for (int half = 0; half < p.halves(); ++half) {
      copy_lines(at, copier, p.weight, half * p.out.cols + at.output, at.outputs(),
                 half * p.tile_outputs, policy, shared.filled[at.stage]);
    }
    report_copies(p, shared.filled[at.stage]);
    // The next product's first copies are useful only as this one's last leave memory idle.
    if (step == max(0, steps - 1 - p.lead)) let_next_start();
  }
  finish_copies();
}

__device__ void copy_tokens(Walk at, Shared& shared, int copier) {
  const Params& p = at.p;
  wait_for_inputs();
  for (; !at.done(); at.advance()) {
    shared.emptied[at.stage].wait(at.parity ^ 1);
    copy_lines(at, copier, p.in, 0, p.in.rows, p.tile_rows(), CachePolicy::normal(),
               shared.filled[at.stage]);
    report_copies(p, shared.filled[at.stage]);
  }
  finish_copies();
}

template <class T>
__device__ void multiply_add(float (&sums)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
#define FOVEAL_MMA(type)                                                     \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (std::is_same_v<T, half>) {
    FOVEAL_MMA("f16");
  } else {
    FOVEAL_MMA("bf16");
  }
#undef FOVEAL_MMA
}

/// Adds this warp's share of a stage. Lanes past the last line read that line again.
template <class T, int kTokenSteps, int kRowSteps>
__device__ void multiply_stage(const Walk& at, int warp, float (&sums)[kTokenSteps][kRowSteps][4]) {
  const Params& p = at.p;
  uint32_t weight_lines[kRowSteps];
  uint32_t token_lines[kTokenSteps];
#pragma unroll
  for (int r = 0; r < kRowSteps; ++r) {
    const int row = min(r * kStepRows + lane() % kStepRows, p.tile_rows() - 1);
    weight_lines[r] = at.line(row) + lane() / kStepRows * 16;
  }
#pragma unroll
  for (int t = 0; t < kTokenSteps; ++t) {
    const int token = min(t * kStepTokens + lane() % kStepTokens, p.in.rows - 1);
    token_lines[t] = at.line(p.tile_rows() + token) + lane() / kStepTokens % 2 * 16;
  }
  constexpr int kStepBytes = kStepInputs * kElementBytes;
  const int bytes = at.inputs() * kElementBytes;
#pragma unroll(kTokenSteps == 1 ? 4 : 2)
  for (int offset = warp * kStepBytes; offset < bytes; offset += kMultipliers * kStepBytes) {
    uint32_t a[kRowSteps][4];
#pragma unroll
    for (int r = 0; r < kRowSteps; ++r) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(a[r][0]), "=r"(a[r][1]), "=r"(a[r][2]), "=r"(a[r][3])
                   : "r"(weight_lines[r] + offset));
    }
#pragma unroll
    for (int t = 0; t < kTokenSteps; ++t) {
      uint32_t b[2];
      asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                   : "=r"(b[0]), "=r"(b[1])
                   : "r"(token_lines[t] + offset));
#pragma unroll
      for (int r = 0; r < kRowSteps; ++r) multiply_add<T>(sums[t][r], a[r], b);
    }
  }
}

__device__ void sync_multipliers() {
  asm volatile("bar.sync 1, %0;" ::"n"(kMultipliers * kWarpSize) : "memory");
}

/// Adds up the shares of up to kStepTokens tokens, and writes their outputs.
__device__ __noinline__ void write_outputs(const Params& p, const Shared& shared, int first_token,
                                           int first_output, int outputs) {
  const int count = min(kStepTokens, p.in.rows - first_token) * outputs;
  for (int i = threadIdx.x; i < count; i += kMultipliers * kWarpSize) {
    const int token = i / outputs;
    const int output = i % outputs;
    const auto total = [&](int half) {
      float sum = 0;
#pragma unroll
      for (const auto& share : shared.shares) sum += share[token][half * p.tile_outputs + output];
      const Matrix& bias = p.epilogue.bias;
      return bias.data ? sum + load(bias, 0, half * p.out.cols + first_output + output) : sum;
    };
    const float value = activated(p.epilogue.activation, total(0));
    store(p.out, first_token + token, first_output + output,
          p.epilogue.gated ? value * total(1) : value);
  }
}

template <class T, int kTokenSteps>
__device__ void multiply(Walk at, Shared& shared, int warp) {
  constexpr int kRowSteps = max_tile_rows(kTokenSteps) / kStepRows;
  wait_for_inputs();
  while (!at.done()) {
    const int first_output = at.output;
    const int outputs = at.outputs();
    float sums[kTokenSteps][kRowSteps][4] = {};
    for (; at.output == first_output; at.advance()) {
      shared.filled[at.stage].wait(at.parity);
      if (!at.p.skip) multiply_stage<T>(at, warp, sums);
      __syncwarp();
      if (lane() == 0) shared.emptied[at.stage].arrive();
    }
#pragma unroll
    for (int t = 0; t < kTokenSteps; ++t) {
#pragma unroll
      for (int i = 0; i < kRowSteps * 4; ++i) {
        const int token = lane() % 4 * 2 + i % 2;
        const int row = i / 2 * 8 + lane() / 4;
        shared.shares[warp][token][row] = sums[t][i / 4][i % 4];
      }
      sync_multipliers();
      write_outputs(at.p, shared, t * kStepTokens, first_output, outputs);
      sync_multipliers();
    }
  }
}

template <class T, int kTokenSteps>
__global__ void __launch_bounds__((kMultipliers + 2 * kMaxCopiers) * kWarpSize,
                                  kTokenSteps <= 2 ? 2 : 1)
    small_product_kernel(const __grid_constant__ Params p) {
  extern __shared__ __align__(128) char ring[];
  __shared__ Shared shared;
  const int kCopiers = p.copiers;  // TUNE
  if (threadIdx.x < p.stages) {
    shared.filled[threadIdx.x].start(2 * kCopiers * (p.bulk ? 1 : kWarpSize));
    shared.emptied[threadIdx.x].start(kMultipliers);
  }
  __syncthreads();

  const Walk start{p, shared_address(ring)};
  // The shuffle tells the compiler that a warp's lanes agree.
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);
  if (warp < kMultipliers) {
    multiply<T, kTokenSteps>(start, shared, warp);
  } else if (warp < kMultipliers + kCopiers) {
    copy_weights(start, shared, warp - kMultipliers);
  } else {
    copy_tokens(start, shared, warp - kMultipliers - kCopiers);
  }
}

constexpr int kMaxTokenSteps = 8;

template <class T>
auto kernel_for(int token_steps) {
  if (token_steps == 1) return small_product_kernel<T, 1>;
  if (token_steps == 2) return small_product_kernel<T, 2>;
  if (token_steps <= 4) return small_product_kernel<T, 4>;
  return small_product_kernel<T, kMaxTokenSteps>;
}

auto kernel_for(DType dtype, int token_steps) {
  return dtype == DType::kFloat16 ? kernel_for<half>(token_steps)
                                  : kernel_for<nv_bfloat16>(token_steps);
}

int max_ring_bytes(const Context& context) {
  return static_cast<int>(context.properties().sharedMemPerBlockOptin - sizeof(Shared) - 128);
}

/// Deals the outputs evenly to the multiprocessors, and a block's share evenly to its tiles.
void plan_tiles(const Context& context, int token_steps, Params& p) {
  p.block_outputs = round_up(
      ceil_div(p.out.cols, context.properties().multiProcessorCount * tune("T_PERSM", 1)), 8);
  if (tune("T_ONE", 0)) p.block_outputs = tune("T_ROWS", 32) / p.halves();
  const int rows = std::min(tune("T_ROWS", 64), max_tile_rows(token_steps));
  const int tiles = ceil_div(p.block_outputs, rows / p.halves());
  p.tile_outputs = ceil_div(p.block_outputs, tiles);
}

/// Takes the longest lines that leave enough stages.
void plan_ring(const Context& context, int token_steps, Params& p) {
  const int budget =
      std::min(tune("T_KB", token_steps <= 2 ? 102 : 210) << 10, max_ring_bytes(context));
  p.chunk = tune("T_CHUNK", 512);
  while (p.chunk > 64 && tune("T_STAGES", 3) * p.stage_bytes() > budget) p.chunk /= 2;
  p.stages = std::min(budget / p.stage_bytes(), kMaxStages);
}

}  // namespace

void prepare_small_product(Context& context) {
  for (int token_steps = 1; token_steps <= kMaxTokenSteps; token_steps *= 2) {
    context.prepare(kernel_for(context.dtype(), token_steps), max_ring_bytes(context));
  }
}

bool suits_small_product(const Matrix& in) {
  return in.rows <= tune("T_MAX", kMaxTokenSteps * kStepTokens) && in.cols % kStepInputs == 0 &&
         holds_packs(in);
}

void run_small_product(const Context& context, Matrix weight, const Epilogue& epilogue, Matrix in,
                       Matrix out) {
  Params p{.weight = weight, .epilogue = epilogue, .in = in, .out = out, .bulk = context.hopper()};
  p.bulk = p.bulk && tune("T_BULK", 1);
  p.copiers = tune("T_COPIERS", 2);
  p.skip = tune("T_SKIP", 0);
  p.lead = tune("T_LEAD", 0);
  p.evict = tune("T_EVICT", 1);
  p.prefetch = context.hopper() ? tune("T_PREFETCH", 0) : 0;
  p.pace = tune("T_PACE", 1000);
  const int token_steps = ceil_div(in.rows, kStepTokens);
  plan_tiles(context, token_steps, p);
  plan_ring(context, token_steps, p);
  context.launch(kernel_for(in.dtype, token_steps),
                 {.grid = dim3(ceil_div(out.cols, p.block_outputs)),
                  .block = dim3((kMultipliers + 2 * p.copiers) * kWarpSize),
                  .shared_bytes = static_cast<size_t>(p.stages * p.stage_bytes())},
                 p);
}

}  // namespace foveal::cuda
