// Pipelined grouped GEMM (grouped.h) by mma.sync, with 16-bit or FP8 weights. Chosen where the
// sm_90 kernels cannot run: for MoE prefill, and a tall FP8 Linear of 17 to 128 tokens (choose.cc).
//
// A block multiplies 128 weight rows by one tile of up to 128 tokens, through a ring that cp.async
// fills. A stage holds 64 inputs of the tokens and then of the weight rows, both swizzled. Each of
// four warps takes 32 weight rows and all the tokens, 16 at a time: so a short tile costs little,
// and an FP8 weight is dequantized only once. The weight rows are permuted so that a thread ends
// with consecutive outputs of a token: eight, or four gates and their ups.

#include "backends/cuda/gemm/grouped.cuh"
#include "backends/cuda/gemm/panel.cuh"
#include "backends/cuda/kernels/activation.cuh"
#include "backends/cuda/kernels/elements.cuh"

namespace foveal::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kBlockRows = 128;
constexpr int kWarpRows = 32;
constexpr int kBands = kWarpRows / 8;  // A band is the weight rows of one MMA.
constexpr int kStepTokens = 16;
constexpr int kSteps = kLargeTileRows / kStepTokens;
constexpr int kStageInputs = 64;
constexpr int kDepths = kStageInputs / 16;
constexpr int kRingBytes = 96 << 10;  // Two blocks share an SM if its memory allows.

template <bool kFp8>
struct Stage {
  static constexpr int kWeightPieces = kFp8 ? 4 : 8;
  static constexpr int kTokenPieces = 8;
  using Tokens = Panel<kLargeTileRows, kTokenPieces, kThreads>;
  using Weights = Panel<kBlockRows, kWeightPieces, kThreads>;
  static constexpr int kBytes = Tokens::kBytes + Weights::kBytes;
  static constexpr int kCount = kRingBytes / kBytes;
};

/// The row of the weight that is this block's row `block_row`.
__device__ int weight_row(const GroupedGemm& p, int block_row) {
  const int band = block_row / 8 % kBands;
  const int quad_lane = block_row / kWarpRows * 4 + block_row % 8 / 2;
  if (!p.epilogue.gated) return blockIdx.x * kBlockRows + quad_lane * 8 + band * 2 + block_row % 2;
  return blockIdx.x * kBlockRows / 2 + quad_lane * 4 + band % 2 * 2 + block_row % 2 +
         band / 2 * p.out.cols;
}

/// One thread's part in filling stages.
template <bool kFp8>
class StageFiller {
 public:
  __device__ StageFiller(const GroupedGemm& p, const RowTile& tile, const int* rows)
      : count_(tile.count) {
    const int row_pieces = p.weights.cols / kStageInputs * S::kWeightPieces;
    weights_ = static_cast<const uint4*>(p.weights.values) +
               int64_t{tile.group} * p.weight_rows() * row_pieces + S::Weights::copied_piece();
    tokens_ = static_cast<const uint4*>(p.in.data) + S::Tokens::copied_piece();
#pragma unroll
    for (int i = 0; i < S::kWeightPieces; ++i) {
      weight_starts_[i] = weight_row(p, S::Weights::copied_row(i)) * row_pieces;
    }
#pragma unroll
    for (int i = 0; i < S::kTokenPieces; ++i) {
      token_starts_[i] = rows[S::Tokens::copied_row(i)] / p.fan_out * (p.in.stride / kPackWidth);
    }
  }

  /// Starts copying the next 64 inputs. Places past the tile's end keep garbage, whose sums are
  /// never read.
  __device__ void fill(uint32_t stage) {
#pragma unroll
    for (int i = 0; i < S::kWeightPieces; ++i) {
      copy_weight_piece(stage + S::Tokens::kBytes + S::Weights::copied_offset(i),
                        weights_ + weight_starts_[i]);
    }
#pragma unroll
    for (int i = 0; i < S::kTokenPieces; ++i) {
      if (S::Tokens::copied_row(i) < count_) {
        copy_16_bytes(stage + S::Tokens::copied_offset(i), tokens_ + token_starts_[i]);
      }
    }
    weights_ += S::kWeightPieces;
    tokens_ += S::kTokenPieces;
  }

 private:
  using S = Stage<kFp8>;

  int count_;
  const uint4* weights_;
  const uint4* tokens_;
  uint32_t weight_starts_[S::kWeightPieces];
  uint32_t token_starts_[S::kTokenPieces];
};

/// One warp's sums.
template <class T, bool kFp8>
class WarpSums {
 public:
  /// `scales` are those of the first two bands and of the last two.
  __device__ void add(const char* stage, int count, const float (&scales)[2]) {
    uint32_t weights[kBands][2 * kDepths];
    uint32_t tokens[2][kDepths][4];
    read_tokens(tokens[0], stage, 0);
    read_weights(weights, stage + S::Tokens::kBytes);
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      if (step * kStepTokens >= count) break;
      if (step + 1 < kSteps) read_tokens(tokens[(step + 1) % 2], stage, step + 1);
      float unscaled[kBands][4] = {};
#pragma unroll
      for (int i = 0; i < kDepths * kBands; ++i) {
        const int depth = i / kBands;
        const int band = i % kBands;
        mma<T>(kFp8 ? unscaled[band] : sums_[step][band], tokens[step % 2][depth],
               weights[band][2 * depth], weights[band][2 * depth + 1]);
      }
      if constexpr (kFp8) {
#pragma unroll
        for (int i = 0; i < kBands * 4; ++i) {
          sums_[step][i / 4][i % 4] += scales[i / 8] * unscaled[i / 4][i % 4];
        }
      }
    }
  }

  __device__ void write(const GroupedGemm& p, int64_t top, const int* rows, int count) const {
    const int pack = (blockIdx.x * kBlockRows / kWarpRows + warp()) * 4 + lane() % 4;
    float row_scales[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int row = p.epilogue.gated ? i / 4 * p.out.cols + pack * 4 + i % 4 : pack * 8 + i;
      row_scales[i] = kFp8 ? row_scale_of(p.weights, top + row) : 1;
    }
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) {
      const int place = i * 8 + lane() / 4;
      if (place >= count) break;
      const auto sum = [&](int output) {
        return sums_[i / 2][output / 2][i % 2 * 2 + output % 2] * row_scales[output];
      };
      if (p.epilogue.gated) {
        write_gated(packs_of<T, 4>(p.out, rows[place]) + pack, p.epilogue.activation,
                    {sum(0), sum(1), sum(2), sum(3)}, {sum(4), sum(5), sum(6), sum(7)});
      } else {
        packs_of<T, 8>(p.out, rows[place])[pack] = Pack<T, 8>::of(sum);
      }
    }
  }

 private:
  using S = Stage<kFp8>;

  __device__ static int lane() { return threadIdx.x % kWarpSize; }
  __device__ static int warp() { return threadIdx.x / kWarpSize; }

  /// Not inlined: 64 copies of every activation would outgrow the instruction cache.
  __device__ __noinline__ static void write_gated(Pack<T, 4>* to, Activation activation,
                                                  float4 gate, float4 up) {
    const float values[] = {
        activated(activation, gate.x) * up.x, activated(activation, gate.y) * up.y,
        activated(activation, gate.z) * up.z, activated(activation, gate.w) * up.w};
    *to = Pack<T, 4>::of([&](int i) { return values[i]; });
  }

  __device__ static void read_tokens(uint32_t (&to)[kDepths][4], const char* panel, int step) {
#pragma unroll
    for (int depth = 0; depth < kDepths; ++depth) {
      load_matrices(to[depth], shared_address(panel) + step * kStepTokens * S::Tokens::kRowBytes +
                                   S::Tokens::offset(lane() % 16, 2 * depth + lane() / 16));
    }
  }

  __device__ static void read_weights(uint32_t (&to)[kBands][2 * kDepths], const char* panel) {
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      const char* weights = panel + (warp() * kWarpRows + band * 8) * S::Weights::kRowBytes;
      if constexpr (kFp8) {
#pragma unroll
        for (int i = 0; i < 2 * kDepths; ++i) {
          const char* quantized = weights + S::Weights::offset(lane() / 4, i / 2) + i % 2 * 8;
          to[band][i] =
              dequantize_e4m3<T, 0>(reinterpret_cast<const uint16_t*>(quantized)[lane() % 4]);
        }
      } else {
#pragma unroll
        for (int i = 0; i < 2 * kDepths; i += 4) {
          load_matrices(reinterpret_cast<uint32_t (&)[4]>(to[band][i]),
                        shared_address(weights) + S::Weights::offset(lane() % 8, i + lane() / 8));
        }
      }
    }
  }

  float sums_[kSteps][kBands][4] = {};
};

template <class T, bool kFp8>
__global__ void __launch_bounds__(kThreads, 2)
    grouped_sm80_kernel(const __grid_constant__ GroupedGemm p) {
  using S = Stage<kFp8>;
  extern __shared__ __align__(128) char ring[];
  __shared__ int rows[kLargeTileRows];
  const RowTile tile = claim_tile(p, kLargeTileRows);
  wait_for_inputs();
  if (tile.count == 0) return;
  rows[threadIdx.x] = row_at(p.grouping, tile, threadIdx.x);
  __syncthreads();

  StageFiller<kFp8> filler(p, tile, rows);
  WarpSums<T, kFp8> sums;
  const int64_t top = int64_t{tile.group} * p.weight_rows();
  const int rounds = p.weights.cols / kStageInputs;
  const auto stage = [&](unsigned round) { return ring + round % S::kCount * S::kBytes; };
#pragma unroll 1
  for (int round = 1 - S::kCount; round < rounds; ++round) {
    float scales[2] = {};
    if (kFp8 && round >= 0) {
      const int block = round * kStageInputs / kScaleBlock;
      scales[0] = __ldg(scales_of(p.weights, top + weight_row(p, 0)) + block);
      scales[1] = __ldg(scales_of(p.weights, top + weight_row(p, kWarpRows / 2)) + block);
    }
    wait_for_copies<S::kCount - 2>();
    __syncthreads();
    const int ahead = round + S::kCount - 1;
    if (ahead < rounds) filler.fill(shared_address(stage(ahead)));
    commit_copies();
    if (round >= 0) sums.add(stage(round), tile.count, scales);
  }
  sums.write(p, top, rows, tile.count);
}

auto kernel_for(DType dtype, bool fp8) {
  const bool f16 = dtype == DType::kFloat16;
  if (fp8) return f16 ? grouped_sm80_kernel<half, true> : grouped_sm80_kernel<nv_bfloat16, true>;
  return f16 ? grouped_sm80_kernel<half, false> : grouped_sm80_kernel<nv_bfloat16, false>;
}

}  // namespace

void prepare_grouped_sm80(Context& context) {
  for (const bool fp8 : {false, true}) {
    context.prepare(kernel_for(context.dtype(), fp8), kRingBytes);
  }
}

void run_grouped_sm80(const Context& context, const GroupedGemm& p) {
  context.launch(kernel_for(p.in.dtype, p.weights.scales != nullptr),
                 {.grid = dim3(p.weight_rows() / kBlockRows, p.tile_count(kLargeTileRows)),
                  .block = kThreads,
                  .shared_bytes = kRingBytes},
                 p);
}

}  // namespace foveal::cuda
