// GEMV for sm_90: out = epilogue(x weightᵀ), with 16-bit or FP8 weights. Chosen for a Linear of one
// token and an MoE layer of a few (choose.cc), where the gaps between kernels cost as much as
// reading the weights.
//
// A block requests all its weight tiles by TMA as soon as it starts; gemv_tiles.cuh has their
// layout and the warps' split. A weight that fits in the SMs' shared memory is resident, with one
// block to an SM. A larger one streams through many small blocks. The next kernel's blocks start as
// shared memory falls free, so the flow of weights does not pause between kernels.

#include <algorithm>
#include <optional>

#include "backends/cuda/gemm/gemv_tiles.cuh"
#include "backends/cuda/gemm/kernels.h"
#include "backends/cuda/kernels/activation.cuh"
#include "backends/cuda/moe/choice.cuh"

namespace foveal::cuda {
namespace {

/// Registers for each thread: few enough that the blocks of two kernels fit on an SM together.
constexpr int kRegisters = 48;
constexpr int kMaxBlockBytes = 220 << 10;

/// A weight that is not resident streams through blocks of about this size.
constexpr int kStreamingBytes = 32 << 10;
constexpr int kStreamingWarps = 4;

constexpr int kDownWarps = 8;

/// A resident weight usually takes 128 of the 132 SMs. A tiny one, such as DeltaNet's rates, keeps
/// to the others, so that all blocks of the large one after it can load meanwhile.
constexpr int kSpareSms = 4;

template <class Work>
struct Planned : Work {
  GemvPlan plan;
};

/// A gated weight tile is four gate rows above their up rows.
constexpr FOVEAL_HOST_DEVICE int tile_outputs(bool gated) {
  return gated ? kGemvHalfRows : kGemvTileRows;
}

/// Starts loading this block's tiles of a weight that begins at row `top` of its stack.
template <class Block>
__device__ void fetch_outputs(Block& block, const GemvPlan& plan, const WeightStack& weights,
                              int64_t top, int outputs, bool gated) {
  const auto half = [&](int64_t above, int output) {
    return HalfTile{above + output, min(kGemvHalfRows, outputs - output)};
  };
#pragma unroll 1
  for (int tile = 0; tile < plan.tiles; ++tile) {
    const int output = (blockIdx.x * plan.tiles + tile) * tile_outputs(gated);
    block.fetch(tile, weights, half(top, output),
                gated ? half(top + outputs, output) : half(top, output + kGemvHalfRows));
  }
}

/// Multiplies and applies the epilogue. Thread 8 × tile + row writes the output of that weight row.
template <class T, bool kFp8, class Waited>
__device__ void make_outputs(GemvBlock<T, kFp8>& block, const GemvPlan& plan,
                             const Epilogue& epilogue, const Matrix& out, int out_row,
                             Waited waited) {
  const int tile = block.thread() / kGemvTileRows;
  const int row = block.thread() % kGemvTileRows;
  const bool up = epilogue.gated && row >= kGemvHalfRows;
  const int output =
      (blockIdx.x * plan.tiles + tile) * tile_outputs(epilogue.gated) + row - up * kGemvHalfRows;
  const bool present = tile < plan.tiles && output < out.cols;
  const T* biases = static_cast<const T*>(epilogue.bias.data);
  const float bias = present && biases ? static_cast<float>(biases[up * out.cols + output]) : 0;
  const bool wide = out.dtype == DType::kFloat32;
  char* to = in_advance(present && !up ? static_cast<char*>(out.data) +
                                             (out_row * out.stride + output) * (wide ? 4 : 2)
                                       : nullptr);

  const float sum = block.multiply(waited) + bias;
  const float below = __shfl_down_sync(kAllLanes, sum, kGemvHalfRows);
  if (!to) return;
  const float value = activated(epilogue.activation, sum) * (epilogue.gated ? below : 1);
  if (wide) {
    *reinterpret_cast<float*>(to) = value;
  } else {
    *reinterpret_cast<T*>(to) = value;
  }
}

template <class T, bool kFp8>
__global__ void __maxnreg__(kRegisters)
    gemv_kernel(const __grid_constant__ Planned<GroupedGemm> p) {
  let_next_start();
  GemvBlock<T, kFp8> block(p.plan, p.in, 0);
  if (block.fetches()) fetch_outputs(block, p.plan, p.weights, 0, p.out.cols, p.epilogue.gated);
  make_outputs(block, p.plan, p.epilogue, p.out, 0, [] {});
}

// The first half of an MoE layer: hidden = activation(x gateᵀ) × (x upᵀ) for each chosen expert.
// The grid is (weight tiles, choices, tokens). Each block ranks the logits itself, so no routing
// kernel runs. The shared expert comes first, since its weights can load before the logits exist.
template <class T, bool kFp8>
__global__ void __maxnreg__(kRegisters)
    gate_and_up_kernel(const __grid_constant__ Planned<GemvMoe> p) {
  const int token = blockIdx.z;
  const int rank = static_cast<int>(blockIdx.y) - p.logits.has_shared();
  GemvBlock<T, kFp8> block(p.plan, p.in, token);
  if (block.fetches()) {
    int expert = p.logits.routed;
    if (rank >= 0) {
      wait_for_inputs();
      expert = with_ranking(p.logits, token, [&](auto ranking) { return ranking.expert_of(rank); });
    }
    fetch_outputs(block, p.plan, p.gates_and_ups, int64_t{2} * expert * p.hidden.cols,
                  p.hidden.cols, true);
  }
  // The next kernel reads the logits before it waits, so it may start only after this one's wait.
  make_outputs(block, p.plan, {.activation = p.activation, .gated = true}, p.hidden,
               token * p.logits.choices() + (rank < 0 ? p.logits.active : rank),
               [] { let_next_start(); });
}

// The second half: out = Σ routing weight × (hidden downᵀ). A block makes eight outputs of one
// token, from one weight tile of each chosen expert, so no combine kernel runs.
template <class T, bool kFp8>
__global__ void __maxnreg__(kRegisters)
    down_and_combine_kernel(const __grid_constant__ Planned<GemvMoe> p) {
  __shared__ int experts[kMaxGemvWarps];
  __shared__ float weights[kMaxGemvWarps];
  __shared__ float terms[kMaxGemvWarps][kGemvTileRows];
  let_next_start();
  const int token = blockIdx.y;
  const int first_output = blockIdx.x * kGemvTileRows;
  GemvBlock<T, kFp8> block(p.plan, p.hidden, token * p.plan.tiles);
  if (block.fetches()) {
    const Choice own =
        with_ranking<true>(p.logits, token, [](auto ranking) { return ranking.choose(); });
    const bool routed = block.lane() < p.logits.active;
    if (block.lane() < p.plan.tiles) {
      experts[block.lane()] = routed ? own.expert : p.logits.routed;
      weights[block.lane()] = routed ? own.weight : own.shared_weight;
    }
  }
  __syncthreads();
  // Blocks often start only as the kernel before ends, so a warp for each tile requests it.
  if (threadIdx.y == 0) {
    const int64_t first = int64_t{experts[threadIdx.z]} * p.gates_and_ups.cols + first_output;
    block.fetch(threadIdx.z, p.downs, {first}, {first + kGemvHalfRows});
  }
  const unsigned thread = in_advance(block.thread());
  T* to =
      in_advance(thread < kGemvTileRows && first_output + thread < p.out.cols
                     ? static_cast<T*>(p.out.data) + token * p.out.stride + first_output + thread
                     : nullptr);

  const float result = block.multiply([] {});
  const int tile = thread / kGemvTileRows;
  if (tile < p.plan.tiles) terms[tile][thread % kGemvTileRows] = weights[tile] * result;
  __syncthreads();
  if (!to) return;
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kMaxGemvWarps; ++i) sum += i < p.plan.tiles ? terms[i][thread] : 0;
  *to = sum;
}

struct GemvKernels {
  void (*gemv)(Planned<GroupedGemm>);
  void (*gate_and_up)(Planned<GemvMoe>);
  void (*down_and_combine)(Planned<GemvMoe>);
};

template <class T, bool kFp8>
GemvKernels gemv_kernels() {
  return {gemv_kernel<T, kFp8>, gate_and_up_kernel<T, kFp8>, down_and_combine_kernel<T, kFp8>};
}

GemvKernels gemv_kernels(DType dtype, bool fp8) {
  if (dtype == DType::kFloat16) {
    return fp8 ? gemv_kernels<half, true>() : gemv_kernels<half, false>();
  }
  return fp8 ? gemv_kernels<nv_bfloat16, true>() : gemv_kernels<nv_bfloat16, false>();
}

/// Plans a block of about `warps` warps, by split-K. It needs two: one loads weights, one inputs.
GemvPlan plan_block(const WeightStack& weights, int tiles, int vectors, int warps) {
  const int steps = weights.cols / kScaleBlock;
  const int split_steps = ceil_div(steps, std::clamp(warps / tiles, 1, kMaxGemvSplits));
  return {.tiles = tiles,
          .vectors = vectors,
          .steps = steps,
          .splits = std::max(ceil_div(steps, split_steps), tiles == 1 ? 2 : 1),
          .split_steps = split_steps,
          .row_bytes = weights.cols * (weights.scales ? 1 : 2),
          .row_scales = weights.row_scales != nullptr,
          .fp8_activations = weights.fp8_activations};
}

bool fits(const GemvPlan& plan, int blocks_together) {
  return plan.tiles <= kMaxGemvWarps && plan.bytes() * blocks_together <= kMaxBlockBytes;
}

GemvPlan plan_streaming(const WeightStack& weights) {
  const int tiles = kStreamingBytes / plan_block(weights, 1, 1, 1).tile_bytes();
  return plan_block(weights, std::clamp(tiles, 1, kStreamingWarps), 1, kStreamingWarps);
}

/// A plan of one block for each SM, if together they can hold the whole weight.
std::optional<GemvPlan> plan_resident(const Context& context, const GroupedGemm& p) {
  const int all_tiles = ceil_div(p.out.cols, tile_outputs(p.epilogue.gated));
  const int tiles = ceil_div(
      all_tiles, all_tiles <= 2 * kSpareSms ? kSpareSms : context.properties().multiProcessorCount);
  if (tiles > kMaxGemvWarps) return std::nullopt;
  const GemvPlan plan = plan_block(p.weights, tiles, 1, kMaxGemvWarps);
  return fits(plan, 1) ? std::optional(plan) : std::nullopt;
}

GemvPlan plan_down(const GemvMoe& p) {
  return plan_block(p.downs, p.logits.choices(), p.logits.choices(), kDownWarps);
}

LaunchShape shape_of(const GemvPlan& plan, dim3 grid) {
  return {.grid = grid,
          .block = dim3(kWarpSize, plan.splits, plan.tiles),
          .shared_bytes = static_cast<size_t>(plan.bytes())};
}

}  // namespace

void prepare_gemv(Context& context) {
  if (!context.hopper()) return;
  for (const bool fp8 : {false, true}) {
    const GemvKernels kernels = gemv_kernels(context.dtype(), fp8);
    context.prepare(kernels.gemv, kMaxBlockBytes);
    context.prepare(kernels.gate_and_up, kMaxBlockBytes);
    context.prepare(kernels.down_and_combine, kMaxBlockBytes);
  }
}

GemvFit gemv_fit(const Context& context, const GroupedGemm& p) {
  if (plan_resident(context, p)) return GemvFit::kFits;
  const GemvPlan plan = plan_streaming(p.weights);
  if (!fits(plan, 2)) return GemvFit::kTooWide;
  return plan.tile_bytes() <= kStreamingBytes ? GemvFit::kFits : GemvFit::kOversizeTiles;
}

void run_gemv(const Context& context, const GroupedGemm& p) {
  const std::optional<GemvPlan> resident = plan_resident(context, p);
  const GemvPlan plan = resident.value_or(plan_streaming(p.weights));
  LaunchShape shape =
      shape_of(plan, ceil_div(p.out.cols, plan.tiles * tile_outputs(p.epilogue.gated)));
  if (resident) {
    // Blocks that start early would otherwise pair up on the first SMs to fall free.
    shape.shared_bytes =
        std::max(shape.shared_bytes, context.properties().sharedMemPerMultiprocessor / 2);
  }
  context.launch(gemv_kernels(p.in.dtype, p.weights.scales).gemv, shape, {p, plan});
}

bool gemv_fits_moe(const GemvMoe& p) {
  return fits(plan_streaming(p.gates_and_ups), 2) && fits(plan_down(p), 1);
}

void run_gemv_moe(const Context& context, const GemvMoe& p) {
  const GemvKernels kernels = gemv_kernels(p.in.dtype, p.downs.scales);
  const GemvPlan up = plan_streaming(p.gates_and_ups);
  const int up_blocks = ceil_div(p.hidden.cols, up.tiles * tile_outputs(true));
  context.launch(kernels.gate_and_up, shape_of(up, dim3(up_blocks, p.logits.choices(), p.in.rows)),
                 {p, up});
  const GemvPlan down = plan_down(p);
  context.launch(kernels.down_and_combine,
                 shape_of(down, dim3(ceil_div(p.out.cols, kGemvTileRows), p.in.rows)), {p, down});
}

}  // namespace foveal::cuda
