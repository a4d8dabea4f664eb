// Each block asks for all its weights as soon as it starts, and ends when it has used them. The
// next kernel's blocks start as shared memory falls free, so the stream of weights does not pause
// between kernels. A mixture needs no kernel for routing or mixing: every block of its two products
// ranks the logits itself, and a block of the second has the same rows of all the chosen experts.

#include <algorithm>
#include <optional>

#include "backends/cuda/gemm/gemv_sm90.h"
#include "backends/cuda/gemm/gemv_tiles.cuh"
#include "backends/cuda/kernels/activation.cuh"
#include "backends/cuda/moe/choice.cuh"

namespace foveal::cuda {
namespace {

/// For each thread: few enough that the blocks of two kernels fit on an SM together.
constexpr int kRegisters = 48;
constexpr int kMaxBlockBytes = 220 << 10;

/// Weights that do not fit in shared memory pass through it in blocks of about this size.
constexpr int kPassingBytes = 32 << 10;
constexpr int kPassingWarps = 4;

constexpr int kDownWarps = 8;
constexpr int kManyRows = 1 << 14;

/// Past this many, tokens share enough experts to make sorting them worth its time.
constexpr int kMaxMoeTokens = 2;

template <class Work>
struct Planned : Work {
  GemvPlan plan;
};

/// A gated slab is four gates above their ups.
constexpr FOVEAL_HOST_DEVICE int weight_tile_outputs(bool gated) {
  return gated ? kHalfWeightTileRows : kWeightTileRows;
}

/// Fetches this block's share of a weight that starts at row `top` of its stack.
template <class Block>
__device__ void fetch_outputs(Block& block, const GemvPlan& plan, const WeightStack& weights,
                              int64_t top, int outputs, bool gated) {
  const auto half = [&](int64_t above, int output) {
    return HalfWeightTile{above + output, min(kHalfWeightTileRows, outputs - output)};
  };
#pragma unroll 1
  for (int weight_tile = 0; weight_tile < plan.weight_tiles; ++weight_tile) {
    const int output = (blockIdx.x * plan.weight_tiles + weight_tile) * weight_tile_outputs(gated);
    block.fetch(weight_tile, weights, half(top, output),
                gated ? half(top + outputs, output) : half(top, output + kHalfWeightTileRows));
  }
}

/// Multiplies, and has thread 8 × slab + row write that output.
template <class T, bool kFp8, class Waited>
__device__ void make_outputs(GemvBlock<T, kFp8>& block, const GemvPlan& plan,
                             const Epilogue& epilogue, const Matrix& out, int out_row,
                             Waited waited) {
  const int weight_tile = block.thread() / kWeightTileRows;
  const int row = block.thread() % kWeightTileRows;
  const bool up = epilogue.gated && row >= kHalfWeightTileRows;
  const int output =
      (blockIdx.x * plan.weight_tiles + weight_tile) * weight_tile_outputs(epilogue.gated) + row -
      up * kHalfWeightTileRows;
  const bool present = weight_tile < plan.weight_tiles && output < out.cols;
  const T* biases = static_cast<const T*>(epilogue.bias.data);
  const float bias = present && biases ? static_cast<float>(biases[up * out.cols + output]) : 0;
  const bool wide = out.dtype == DType::kFloat32;
  char* to = in_advance(present && !up ? static_cast<char*>(out.data) +
                                             (out_row * out.stride + output) * (wide ? 4 : 2)
                                       : nullptr);

  const float sum = block.multiply(waited) + bias;
  const float below = __shfl_down_sync(kAllLanes, sum, kHalfWeightTileRows);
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
  GemvBlock<T, kFp8> block(p.plan, packs_of<T, kPackWidth>(p.in, 0));
  if (block.fetches()) fetch_outputs(block, p.plan, p.weights, 0, p.out.cols, p.epilogue.gated);
  make_outputs(block, p.plan, p.epilogue, p.out, 0, [] {});
}

// Blocks start in the order in which their experts are known: the shared one, then by rank.
template <class T, bool kFp8>
__global__ void __maxnreg__(kRegisters)
    gate_and_up_kernel(const __grid_constant__ Planned<GemvMoe> p) {
  const int token = blockIdx.z;
  const int rank = static_cast<int>(blockIdx.y) - p.logits.has_shared();
  GemvBlock<T, kFp8> block(p.plan, packs_of<T, kPackWidth>(p.in, token));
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

template <class T, bool kFp8>
__global__ void __maxnreg__(kRegisters)
    down_and_mix_kernel(const __grid_constant__ Planned<GemvMoe> p) {
  __shared__ float weights[kMaxWeightTileWarps];
  __shared__ float terms[kMaxWeightTileWarps][kWeightTileRows];
  let_next_start();
  const int token = blockIdx.y;
  const int first_output = blockIdx.x * kWeightTileRows;
  GemvBlock<T, kFp8> block(p.plan, packs_of<T, kPackWidth>(p.hidden, token * p.plan.weight_tiles));
  if (block.fetches()) {
    const Choice own =
        with_ranking<true>(p.logits, token, [](auto ranking) { return ranking.choose(); });
    const bool routed = block.lane() < p.logits.active;
#pragma unroll 1
    for (int weight_tile = 0; weight_tile < p.plan.weight_tiles; ++weight_tile) {
      const int expert = __shfl_sync(kAllLanes, routed ? own.expert : p.logits.routed, weight_tile);
      const int64_t first = int64_t{expert} * p.gates_and_ups.cols + first_output;
      block.fetch(weight_tile, p.downs, {first}, {first + kHalfWeightTileRows});
    }
    if (block.lane() < p.plan.weight_tiles)
      weights[block.lane()] = routed ? own.weight : own.shared_weight;
  }
  const unsigned thread = in_advance(block.thread());
  T* to =
      in_advance(thread < kWeightTileRows && first_output + thread < p.out.cols
                     ? static_cast<T*>(p.out.data) + token * p.out.stride + first_output + thread
                     : nullptr);

  const float result = block.multiply([] {});
  const int weight_tile = thread / kWeightTileRows;
  if (weight_tile < p.plan.weight_tiles)
    terms[weight_tile][thread % kWeightTileRows] = weights[weight_tile] * result;
  __syncthreads();
  if (!to) return;
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kMaxWeightTileWarps; ++i)
    sum += i < p.plan.weight_tiles ? terms[i][thread] : 0;
  *to = sum;
}

struct VectorKernels {
  void (*gemm)(Planned<GroupedGemm>);
  void (*gate_and_up)(Planned<GemvMoe>);
  void (*down_and_mix)(Planned<GemvMoe>);
};

template <class T, bool kFp8>
VectorKernels vector_kernels() {
  return {gemv_kernel<T, kFp8>, gate_and_up_kernel<T, kFp8>, down_and_mix_kernel<T, kFp8>};
}

VectorKernels vector_kernels(DType dtype, bool fp8) {
  if (dtype == DType::kFloat16) {
    return fp8 ? vector_kernels<half, true>() : vector_kernels<half, false>();
  }
  return fp8 ? vector_kernels<nv_bfloat16, true>() : vector_kernels<nv_bfloat16, false>();
}

/// With about so many warps, and two at least.
GemvPlan plan_block(const WeightStack& weights, int weight_tiles, int vectors, int warps) {
  const int steps = weights.cols / kScaleBlock;
  const int part_steps = ceil_div(steps, std::clamp(warps / weight_tiles, 1, kMaxWeightTileParts));
  return {.weight_tiles = weight_tiles,
          .vectors = vectors,
          .steps = steps,
          .parts = std::max(ceil_div(steps, part_steps), weight_tiles == 1 ? 2 : 1),
          .part_steps = part_steps,
          .row_bytes = weights.cols * (weights.scales ? 1 : 2)};
}

bool fits(const GemvPlan& plan, int blocks_together) {
  return plan.weight_tiles <= kMaxWeightTileWarps &&
         plan.bytes() * blocks_together <= kMaxBlockBytes;
}

GemvPlan plan_passing(const WeightStack& weights) {
  const int weight_tiles = kPassingBytes / plan_block(weights, 1, 1, 1).weight_tile_bytes();
  return plan_block(weights, std::clamp(weight_tiles, 1, kPassingWarps), 1, kPassingWarps);
}

/// One block for each SM, if they can hold the whole weight.
std::optional<GemvPlan> plan_resident(const Context& context, const GroupedGemm& p) {
  const int weight_tiles = ceil_div(ceil_div(p.out.cols, weight_tile_outputs(p.epilogue.gated)),
                                    context.properties().multiProcessorCount);
  if (weight_tiles > kMaxWeightTileWarps) return std::nullopt;
  const GemvPlan plan = plan_block(p.weights, weight_tiles, 1, kMaxWeightTileWarps);
  return fits(plan, 1) ? std::optional(plan) : std::nullopt;
}

GemvPlan plan_down(const GemvMoe& p) {
  return plan_block(p.downs, p.logits.choices(), p.logits.choices(), kDownWarps);
}

LaunchShape shape_of(const GemvPlan& plan, dim3 grid) {
  return {.grid = grid,
          .block = dim3(kWarpSize, plan.parts, plan.weight_tiles),
          .shared_bytes = static_cast<size_t>(plan.bytes())};
}

}  // namespace

void prepare_gemv(Context& context) {
  if (!context.hopper()) return;
  for (const bool fp8 : {false, true}) {
    const VectorKernels kernels = vector_kernels(context.dtype(), fp8);
    context.prepare(kernels.gemm, kMaxBlockBytes);
    context.prepare(kernels.gate_and_up, kMaxBlockBytes);
    context.prepare(kernels.down_and_mix, kMaxBlockBytes);
  }
}

bool suits_gemv(const Context& context, const GroupedGemm& p) {
  if (!context.hopper() || p.in.rows != 1 || !suits_grouped_gemm(p.in)) return false;
  if (plan_resident(context, p)) return true;
  // Passing slabs of long 16-bit rows lose to the small product, unless they are very many.
  const GemvPlan plan = plan_passing(p.weights);
  return fits(plan, 2) && (p.weights.scales || plan.weight_tile_bytes() <= kPassingBytes ||
                           p.weight_rows() >= kManyRows);
}

void run_gemv(const Context& context, const GroupedGemm& p) {
  const std::optional<GemvPlan> resident = plan_resident(context, p);
  const GemvPlan plan = resident.value_or(plan_passing(p.weights));
  LaunchShape shape = shape_of(
      plan, ceil_div(p.out.cols, plan.weight_tiles * weight_tile_outputs(p.epilogue.gated)));
  if (resident) {
    // Blocks that start early would otherwise pair up on the first SMs to fall free.
    shape.shared_bytes =
        std::max(shape.shared_bytes, context.properties().sharedMemPerMultiprocessor / 2);
  }
  context.launch(vector_kernels(p.in.dtype, p.weights.scales).gemm, shape, {p, plan});
}

bool suits_gemv_moe(const Context& context, const GemvMoe& p) {
  return context.hopper() && p.in.rows <= kMaxMoeTokens && fits(plan_passing(p.gates_and_ups), 2) &&
         fits(plan_down(p), 1);
}

void run_gemv_moe(const Context& context, const GemvMoe& p) {
  const VectorKernels kernels = vector_kernels(p.in.dtype, p.downs.scales);
  const GemvPlan up = plan_passing(p.gates_and_ups);
  const int up_blocks = ceil_div(p.hidden.cols, up.weight_tiles * weight_tile_outputs(true));
  context.launch(kernels.gate_and_up, shape_of(up, dim3(up_blocks, p.logits.choices(), p.in.rows)),
                 {p, up});
  const GemvPlan down = plan_down(p);
  context.launch(kernels.down_and_mix,
                 shape_of(down, dim3(ceil_div(p.out.cols, kWeightTileRows), p.in.rows)), {p, down});
}

}  // namespace foveal::cuda
