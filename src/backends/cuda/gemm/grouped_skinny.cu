// Memory-bound grouped GEMM (grouped.h) for any GPU, with 16-bit or FP8 weights. Chosen for MoE
// layers with few rows for each expert, and for a Linear of few tokens that is FP8 or has few
// outputs (choose.cc).
//
// A block multiplies 16 weight rows (32 of FP8) by one tile of 8 to 32 tokens. Its warps split K in
// chunks of 128 inputs, which go straight from global memory to registers; shared memory holds only
// their partial sums, which are added in order. Blocks are small and many, so that the loads in
// flight fill the memory bus.
//
// Weights are the MMA's A operand. With a gate, the first half of a block's rows are gate rows and
// the second their up rows. A lane reads 16 consecutive bytes of a weight row and the same inputs
// of a token, which only reorders the terms of the sum.

#include <algorithm>

#include "backends/cuda/gemm/grouped.cuh"
#include "backends/cuda/kernels/activation.cuh"
#include "backends/cuda/kernels/elements.cuh"

namespace foveal::cuda {
namespace {

constexpr int kStepTokens = kSkinnyTileRows;
constexpr int kMaxSteps = 4;

/// The warps whose registers fill an SM.
constexpr int resident_warps(int steps) { return steps == 1 ? 24 : 32 / steps; }

/// Floats from one token's partial sums to the next. The padding spreads them over banks.
constexpr FOVEAL_HOST_DEVICE int partial_stride(int block_rows) { return block_rows + 4; }

/// Weight rows in a block: as many as make a warp's chunk 4 KiB.
constexpr FOVEAL_HOST_DEVICE int block_rows_of(bool fp8) { return fp8 ? 32 : 16; }

__device__ __forceinline__ void read_once(uint32_t (&to)[4], const char* from) {
  asm volatile("ld.global.nc.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "l"(from));
}

/// The row of the weight that is this block's row `block_row`.
template <int kBlockRows>
__device__ int weight_row(const GroupedGemm& p, int block_row) {
  constexpr int kHalf = kBlockRows / 2;
  if (!p.epilogue.gated) return blockIdx.x * kBlockRows + block_row;
  return blockIdx.x * kHalf + block_row % kHalf + block_row / kHalf * p.out.cols;
}

/// One warp's partial sums for the block's tile.
template <class T, bool kFp8, int kSteps>
class WarpPartial {
 public:
  static constexpr int kBlockRows = block_rows_of(kFp8);
  using Sums = float[kSteps * kStepTokens][partial_stride(kBlockRows)];

  __device__ WarpPartial(const GroupedGemm& p, const RowTile& tile) {
    const int64_t row = int64_t{tile.group} * p.weight_rows() + weight_row<kBlockRows>(p, quad());
    weight_start_ = static_cast<const char*>(p.weights.values) +
                    row * p.weights.cols * kWeightBytes + lane_of_quad() * 16;
    if constexpr (kFp8) scales_ = scales_of(p.weights, row);
  }

  __device__ void find_tokens(const GroupedGemm& p, const RowTile& tile) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const int row = row_at(p.grouping, tile, step * kStepTokens + quad());
      tokens_[step] = packs_of<T, kPackWidth>(p.in, row / p.fan_out);
    }
  }

  __device__ void read_weights(const GroupedGemm& p, int chunk) {
    const int first_row = weight_row<kBlockRows>(p, 0);
#pragma unroll
    for (int eight = 0; eight < kEights; ++eight) {
      const int64_t rows_down = weight_row<kBlockRows>(p, 8 * eight) - first_row;
      const char* from =
          weight_start_ + (rows_down * p.weights.cols + chunk * kScaleBlock) * kWeightBytes;
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece) {
        read_once(weights_[eight][piece], from + piece * 64);
      }
    }
    if constexpr (kFp8) {
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
        const int blocks_down =
            weight_row<kBlockRows>(p, 16 * band) / kScaleBlock - first_row / kScaleBlock;
        scale_[band] = __ldg(scales_ + blocks_down * (p.weights.cols / kScaleBlock) + chunk);
      }
    }
  }

  /// Adds the chunk whose weights were read last.
  __device__ void multiply(int chunk) {
    Pack<T, kPackWidth> tokens[kSteps][4];
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i) {
      const int part = i % 4;
      const int pack =
          kFp8 ? part / 2 * 8 + lane_of_quad() * 2 + part % 2 : part * 4 + lane_of_quad();
      tokens[i / 4][part] = tokens_[i / 4][chunk * kScaleBlock / kPackWidth + pack];
    }
    float unscaled[kSteps][kBands][4] = {};
#pragma unroll
    for (int i = 0; i < kDepths * kBands; ++i) {
      const int depth = i / kBands;
      const int band = i % kBands;
      uint32_t fragment[4];
      operand(fragment, band, depth);
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const uint32_t* words = tokens[step][depth / 2].words + depth % 2 * 2;
        mma<T>(kFp8 ? unscaled[step][band] : sums_[step][band], fragment, words[0], words[1]);
      }
    }
    if constexpr (kFp8) {
      for_each_sum([&](int step, int band, int i) {
        sums_[step][band][i] += scale_[band] * unscaled[step][band][i];
      });
    }
  }

  __device__ void hand_over(Sums& to) const {
    for_each_sum([&](int step, int band, int i) {
      to[step * kStepTokens + lane_of_quad() * 2 + i % 2][band * 16 + i / 2 * 8 + quad()] =
          sums_[step][band][i];
    });
  }

 private:
  static constexpr int kWeightBytes = kFp8 ? 1 : 2;
  static constexpr int kBands = kBlockRows / 16;  // A band is the weight rows of one MMA.
  static constexpr int kEights = kBlockRows / 8;
  static constexpr int kPieces = kScaleBlock * kWeightBytes / 64;
  static constexpr int kDepths = kScaleBlock / 16;

  __device__ static int quad() { return threadIdx.x / 4; }
  __device__ static int lane_of_quad() { return threadIdx.x % 4; }

  template <class Visit>
  __device__ static void for_each_sum(Visit visit) {
#pragma unroll
    for (int i = 0; i < kSteps * kBands * 4; ++i) visit(i / 4 / kBands, i / 4 % kBands, i % 4);
  }

  __device__ void operand(uint32_t (&to)[4], int band, int depth) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const auto& pieces = weights_[2 * band + i];
      if constexpr (kFp8) {
        to[i] = dequantize_e4m3<T, 0>(pieces[depth / 4][depth % 4]);
        to[i + 2] = dequantize_e4m3<T, 1>(pieces[depth / 4][depth % 4]);
      } else {
        to[i] = pieces[depth / 2][depth % 2 * 2];
        to[i + 2] = pieces[depth / 2][depth % 2 * 2 + 1];
      }
    }
  }

  const char* weight_start_;
  const float* scales_;
  const Pack<T, kPackWidth>* tokens_[kSteps];
  uint32_t weights_[kEights][kPieces][4];
  float scale_[kBands];
  float sums_[kSteps][kBands][4] = {};
};

/// Adds up the warps' partial sums and applies the epilogue.
template <class T, int kBlockRows, class Sums>
__device__ void write_tile(const GroupedGemm& p, const RowTile& tile, const int* rows,
                           const Sums* partials) {
  const T* bias = static_cast<const T*>(p.epilogue.bias.data);
  const int outputs = p.epilogue.gated ? kBlockRows / 2 : kBlockRows;
#pragma unroll 1
  for (int i = threadIdx.y * kWarpSize + threadIdx.x; i < tile.count * kBlockRows;
       i += blockDim.y * kWarpSize) {
    const int place = i / kBlockRows;
    const int block_row = i % kBlockRows;
    if (block_row >= outputs) continue;
    const auto total = [&](int of_row) {
      float sum = 0;
#pragma unroll 4
      for (unsigned warp = 0; warp < blockDim.y; ++warp) sum += partials[warp][place][of_row];
      const int row = weight_row<kBlockRows>(p, of_row);
      sum *= row_scale_of(p.weights, int64_t{tile.group} * p.weight_rows() + row);
      return bias ? sum + static_cast<float>(bias[row]) : sum;
    };
    float value = activated(p.epilogue.activation, total(block_row));
    if (p.epilogue.gated) value *= total(block_row + kBlockRows / 2);
    store(p.out, rows[place], weight_row<kBlockRows>(p, block_row), value);
  }
}

template <class T, bool kFp8, int kSteps>
__global__ void __launch_bounds__(resident_warps(kSteps) * kWarpSize, 1)
    grouped_skinny_kernel(const __grid_constant__ GroupedGemm p) {
  using Partial = WarpPartial<T, kFp8, kSteps>;
  constexpr int kTileRows = kSteps * kStepTokens;
  extern __shared__ float all_partials[];
  __shared__ int rows[kTileRows];
  auto* partials = reinterpret_cast<typename Partial::Sums*>(all_partials);
  const RowTile tile = claim_tile(p, kTileRows);
  if (tile.count == 0) return wait_for_inputs();

  Partial partial(p, tile);
  int chunk = threadIdx.y;
  partial.read_weights(p, chunk);
  const int row = row_at(p.grouping, tile, threadIdx.x);
  partial.find_tokens(p, tile);
  if (threadIdx.y == 0 && threadIdx.x < kTileRows) rows[threadIdx.x] = row;
  wait_for_inputs();
#pragma unroll 1
  while (true) {
    partial.multiply(chunk);
    chunk += blockDim.y;
    if (chunk * kScaleBlock >= p.weights.cols) break;
    partial.read_weights(p, chunk);
  }
  partial.hand_over(partials[threadIdx.y]);
  __syncthreads();
  write_tile<T, Partial::kBlockRows>(p, tile, rows, partials);
}

/// Only FP8 has kernels of more than one step.
template <class T>
auto kernel_for(bool fp8, int steps) {
  if (!fp8) return grouped_skinny_kernel<T, false, 1>;
  if (steps == 1) return grouped_skinny_kernel<T, true, 1>;
  if (steps == 2) return grouped_skinny_kernel<T, true, 2>;
  return grouped_skinny_kernel<T, true, kMaxSteps>;
}

auto kernel_for(DType dtype, bool fp8, int steps) {
  return dtype == DType::kFloat16 ? kernel_for<half>(fp8, steps)
                                  : kernel_for<nv_bfloat16>(fp8, steps);
}

int steps_of(const GroupedGemm& p) {
  if (!p.weights.scales || p.grouping.tiles || p.out.rows <= kStepTokens) return 1;
  return p.out.rows <= 2 * kStepTokens ? 2 : kMaxSteps;
}

/// A GEMM of few blocks needs more warps in each to keep the memory busy. With a Grouping the
/// number is fixed, and so is the order of a token's sums.
int warps_of(const Context& context, const GroupedGemm& p, int steps, int blocks) {
  const int usual = steps == 1 ? 8 : 4;
  const int stacked = ceil_div(blocks, context.properties().multiProcessorCount);
  const int most = p.grouping.tiles ? usual : std::max(usual, resident_warps(steps) / stacked);
  const int chunks = p.weights.cols / kScaleBlock;
  const int rounds = ceil_div(chunks, most);
  return ceil_div(chunks, rounds);
}

}  // namespace

void prepare_grouped_skinny(Context& context) {
  context.prepare(kernel_for(context.dtype(), false, 1));
  for (int steps = 1; steps <= kMaxSteps; steps *= 2) {
    context.prepare(kernel_for(context.dtype(), true, steps));
  }
}

void run_grouped_skinny(const Context& context, const GroupedGemm& p) {
  const bool fp8 = p.weights.scales != nullptr;
  const int steps = steps_of(p);
  const dim3 grid(p.weight_rows() / block_rows_of(fp8), p.tile_count(steps * kStepTokens));
  const int warps = warps_of(context, p, steps, grid.x * grid.y);
  const size_t partial_bytes =
      sizeof(float) * steps * kStepTokens * partial_stride(block_rows_of(fp8));
  context.launch(
      kernel_for(p.in.dtype, fp8, steps),
      {.grid = grid, .block = dim3(kWarpSize, warps), .shared_bytes = warps * partial_bytes}, p);
}

}  // namespace foveal::cuda
