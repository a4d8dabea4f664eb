// Pipelined grouped GEMM (grouped.h) by wgmma, with 16-bit or FP8 weights. Chosen on sm_90 for MoE
// prefill, and for an FP8 Linear of 33 to 128 tokens, or to 256 if it is large (choose.cc).
//
// A block multiplies 128 weight rows (with a gate, 64 gate rows above their up rows) by one tile of
// up to 128 tokens, through a ring that cp.async fills. A stage holds 64 inputs of the tokens and
// then of the weight rows, both swizzled. Each of two warpgroups loads 64 weight rows into
// registers, where FP8 is dequantized to the model's type. Two blocks share an SM, so that one
// keeps the tensor cores busy while the other is between wgmmas.
//
// Where tiles are too few for the GPU, a cluster's blocks split K and add their sums in order.

#include <algorithm>

#include "backends/cuda/gemm/grouped.cuh"
#include "backends/cuda/gemm/panel.cuh"
#include "backends/cuda/kernels/activation.cuh"
#include "backends/cuda/kernels/elements.cuh"
#include "backends/cuda/ptx/tma.cuh"
#include "backends/cuda/ptx/warpgroup.cuh"

namespace foveal::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kBlockRows = 128;
constexpr int kStageInputs = 64;
constexpr int kRingBytes = 108 << 10;
constexpr int kResidentBlocks = 2;
constexpr int kMaxSplits = 8;
constexpr int kMinSplitRounds = 10;

struct Params : GroupedGemm {
  int splits;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

constexpr int kGroupRows = 64;
constexpr int kDepths = kStageInputs / 16;

/// Floats from one token's sums to the next. The padding spreads them over banks.
constexpr int kSumsStride = kBlockRows + 4;
static_assert(kLargeTileRows * kSumsStride * sizeof(float) <= kRingBytes);

template <bool kFp8, int kTokens>
struct Stage {
  using Tokens = Panel<kTokens, 8, kThreads>;
  using Weights = Panel<kBlockRows, kFp8 ? 4 : 8, kThreads>;
  static constexpr int kBytes = Tokens::kBytes + Weights::kBytes;
  static constexpr int kCount = kRingBytes / kBytes;
};

/// Starts sums += weights × tokensᵀ, over 16 inputs.
template <class T, int kSums>
__device__ __forceinline__ void start_wgmma(float (&sums)[kSums], const uint32_t (&weights)[4],
                                            uint64_t tokens) {
#define FOVEAL_INPUTS \
  "r"(weights[0]), "r"(weights[1]), "r"(weights[2]), "r"(weights[3]), "l"(tokens)
  if constexpr (kSums == 16) {
    FOVEAL_WGMMA(32, 16, "{%16, %17, %18, %19}, %20, 1, 1, 1, 0", FOVEAL_INPUTS)
  } else if constexpr (kSums == 32) {
    FOVEAL_WGMMA(64, 32, "{%32, %33, %34, %35}, %36, 1, 1, 1, 0", FOVEAL_INPUTS)
  } else {
    FOVEAL_WGMMA(128, 64, "{%64, %65, %66, %67}, %68, 1, 1, 1, 0", FOVEAL_INPUTS)
  }
}

__device__ int lane() { return threadIdx.x % kWarpSize; }
__device__ int first_row_of_warp() { return threadIdx.x / kWarpSize * 16; }

__device__ int first_output(const Params& p) {
  return blockIdx.x / p.splits * (p.epilogue.gated ? kGroupRows : kBlockRows);
}

/// The row of the weight that is this block's row `block_row`.
__device__ int weight_row(const Params& p, int block_row) {
  const int lower_half = p.epilogue.gated ? p.out.cols : kGroupRows;
  return first_output(p) + block_row / kGroupRows * lower_half + block_row % kGroupRows;
}

/// One thread's part in filling stages. Each call copies the next 64 inputs.
template <class S>
class StageFiller {
 public:
  __device__ StageFiller(const Params& p, const RowTile& tile, const int* rows, int first_round)
      : count_(tile.count) {
    const int row_pieces = p.weights.cols / kStageInputs * Weights::kPieces;
    weights_ = static_cast<const uint4*>(p.weights.values) +
               int64_t{tile.group} * p.weight_rows() * row_pieces + first_round * Weights::kPieces +
               Weights::copied_piece();
    tokens_ = static_cast<const uint4*>(p.in.data) + first_round * Tokens::kPieces +
              Tokens::copied_piece();
#pragma unroll
    for (int i = 0; i < Weights::kCopies; ++i) {
      weight_starts_[i] = weight_row(p, Weights::copied_row(i)) * row_pieces;
    }
#pragma unroll
    for (int i = 0; i < Tokens::kCopies; ++i) {
      token_starts_[i] = rows[Tokens::copied_row(i)] / p.fan_out * (p.in.stride / kPackWidth);
    }
  }

  __device__ void copy_weights(uint32_t stage) {
#pragma unroll
    for (int i = 0; i < Weights::kCopies; ++i) {
      copy_weight_piece(stage + Tokens::kBytes + Weights::copied_offset(i),
                        weights_ + weight_starts_[i]);
    }
    weights_ += Weights::kPieces;
  }

  /// Places past the tile's end keep garbage, whose sums are never read.
  __device__ void copy_tokens(uint32_t stage) {
#pragma unroll
    for (int i = 0; i < Tokens::kCopies; ++i) {
      if (Tokens::copied_row(i) >= count_) continue;
      copy_16_bytes(stage + Tokens::copied_offset(i), tokens_ + token_starts_[i]);
    }
    tokens_ += Tokens::kPieces;
  }

 private:
  using Weights = typename S::Weights;
  using Tokens = typename S::Tokens;

  int count_;
  const uint4* weights_;
  const uint4* tokens_;
  uint32_t weight_starts_[Weights::kCopies];
  uint32_t token_starts_[Tokens::kCopies];
};

template <class T, bool kFp8, class Weights>
__device__ __forceinline__ void read_weights(uint32_t (&to)[kDepths][4], const char* panel,
                                             float scale) {
  const char* weights = panel + first_row_of_warp() * Weights::kRowBytes;
#pragma unroll
  for (int depth = 0; depth < kDepths; ++depth) {
    if constexpr (kFp8) {
      const char* quantized = weights + Weights::offset(lane() / 4, depth) + lane() % 4 * 2;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float2 pair = unpack<__half>(e4m3_as_float16(*reinterpret_cast<const uint16_t*>(
            quantized + i % 2 * 8 * Weights::kRowBytes + i / 2 * 8)));
        to[depth][i] = pack<T>(pair.x * scale, pair.y * scale);
      }
    } else {
      load_matrices(to[depth], shared_address(weights) +
                                   Weights::offset(lane() % 16, 2 * depth + lane() / 16));
    }
  }
}

/// Leaves this block's sums at the start of the ring, as [token][weight row].
template <class T, bool kFp8, int kTokens>
__device__ __forceinline__ void sum_tile(const Params& p, const RowTile& tile, const int* rows,
                                         char* ring) {
  using S = Stage<kFp8, kTokens>;
  constexpr int kAhead = S::kCount - 1;
  const int split = blockIdx.x % p.splits;
  const int first = split * (p.weights.cols / kStageInputs) / p.splits;
  const int end = (split + 1) * (p.weights.cols / kStageInputs) / p.splits;
  const auto stage = [&](unsigned round) { return ring + round % S::kCount * S::kBytes; };
  const float* scales = scales_of(
      p.weights, int64_t{tile.group} * p.weight_rows() + weight_row(p, first_row_of_warp()));
  const auto scale_of = [&](int round) {
    return kFp8 ? __ldg(scales + min(round, end - 1) * kStageInputs / kScaleBlock) : 1;
  };

  StageFiller<S> filler(p, tile, rows, first);
  float scale = scale_of(first);
#pragma unroll 1
  for (int round = first; round < min(first + kAhead, end); ++round) {
    filler.copy_weights(shared_address(stage(round)));
  }
  wait_for_inputs();
#pragma unroll 1
  for (int round = first; round < first + kAhead; ++round) {
    if (round < end) filler.copy_tokens(shared_address(stage(round)));
    commit_copies();
  }

  float sums[kTokens / 2] = {};
#pragma unroll 1
  for (int round = first; round < end; ++round) {
    wait_for_copies<kAhead - 1>();
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    uint32_t weights[kDepths][4];
    read_weights<T, kFp8, typename S::Weights>(weights, stage(round) + S::Tokens::kBytes, scale);
    const uint64_t tokens = describe_swizzled(shared_address(stage(round)));
#pragma unroll
    for (int i = 0; i < 4 * kDepths; ++i) asm volatile("" : "+r"(weights[i / 4][i % 4])::"memory");
    begin_wgmma();
#pragma unroll
    for (int depth = 0; depth < kDepths; ++depth) {
      start_wgmma<T>(sums, weights[depth], tokens + 2 * depth);
    }
    commit_wgmma();
    scale = scale_of(round + 1);
    if (round + kAhead < end) {
      filler.copy_weights(shared_address(stage(round + kAhead)));
      filler.copy_tokens(shared_address(stage(round + kAhead)));
    }
    commit_copies();
    wait_for_wgmma<0>();
#pragma unroll
    for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
  }

  if constexpr (kFp8) {
    const int64_t row =
        int64_t{tile.group} * p.weight_rows() + weight_row(p, first_row_of_warp()) + lane() / 4;
    const float row_scales[] = {row_scale_of(p.weights, row), row_scale_of(p.weights, row + 8)};
#pragma unroll
    for (int i = 0; i < kTokens / 2; ++i) sums[i] *= row_scales[i / 2 % 2];
  }
  __syncthreads();
  float* own = reinterpret_cast<float*>(ring) + lane() % 4 * 2 * kSumsStride + first_row_of_warp() +
               lane() / 4;
#pragma unroll
  for (int i = 0; i < kTokens / 2; ++i)
    own[(i / 4 * 8 + i % 2) * kSumsStride + i / 2 % 2 * 8] = sums[i];
}

__device__ void sync_splits(const Params& p) {
  if (p.splits == 1) return __syncthreads();
  sync_cluster();
}

/// A thread takes four outputs of a token at a time.
template <class T>
__device__ void write_tile(const Params& p, int count, const int* rows, float* sums) {
  const auto total = [&](int place, int block_row) {
    float4* own = reinterpret_cast<float4*>(sums + place * kSumsStride + block_row);
    if (p.splits == 1) return *own;
    float4 sum{};
#pragma unroll 4
    for (int split = 0; split < p.splits; ++split) {
      const float4 term = *static_cast<float4*>(__cluster_map_shared_rank(own, split));
      sum = {sum.x + term.x, sum.y + term.y, sum.z + term.z, sum.w + term.w};
    }
    return sum;
  };
  const int packs = (p.epilogue.gated ? kGroupRows : kBlockRows) / 4;
  const int block_row = threadIdx.x % packs * 4;
  const int pack = (first_output(p) + block_row) / 4;
  const int at_once = kThreads / packs;
#pragma unroll 2
  for (int place = blockIdx.x % p.splits * at_once + threadIdx.x / packs; place < count;
       place += p.splits * at_once) {
    const float4 sum = total(place, block_row);
    float values[] = {sum.x, sum.y, sum.z, sum.w};
    if (p.epilogue.gated) {
      const float4 up = total(place, kGroupRows + block_row);
      const float ups[] = {up.x, up.y, up.z, up.w};
#pragma unroll
      for (int i = 0; i < 4; ++i) values[i] = activated(p.epilogue.activation, values[i]) * ups[i];
    }
    packs_of<T, 4>(p.out, rows[place])[pack] = Pack<T, 4>::of([&](int i) { return values[i]; });
  }
}

#endif

template <class T, bool kFp8>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    grouped_sm90_kernel(const __grid_constant__ Params p) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ char memory[];
  __shared__ int rows[kLargeTileRows];
  char* ring = memory + -shared_address(memory) % kSwizzleBytes;
  const RowTile tile = claim_tile(p, kLargeTileRows);
  const int count = __shfl_sync(kAllLanes, tile.count, 0);  // The compiler learns that lanes agree.
  if (count == 0) return wait_for_inputs();
  if (threadIdx.x < kLargeTileRows) rows[threadIdx.x] = row_at(p.grouping, tile, threadIdx.x);
  __syncthreads();

  if (count <= 32) {
    sum_tile<T, kFp8, 32>(p, tile, rows, ring);
  } else if (count <= 64) {
    sum_tile<T, kFp8, 64>(p, tile, rows, ring);
  } else {
    sum_tile<T, kFp8, kLargeTileRows>(p, tile, rows, ring);
  }
  sync_splits(p);
  write_tile<T>(p, count, rows, reinterpret_cast<float*>(ring));
  if (p.splits > 1) sync_splits(p);  // No block may leave while another still reads its sums.
#else
  __trap();
#endif
}

auto kernel_for(DType dtype, bool fp8) {
  const bool f16 = dtype == DType::kFloat16;
  if (fp8) return f16 ? grouped_sm90_kernel<half, true> : grouped_sm90_kernel<nv_bfloat16, true>;
  return f16 ? grouped_sm90_kernel<half, false> : grouped_sm90_kernel<nv_bfloat16, false>;
}

/// The split-K factor. With a Grouping it is 1, so that the order of a token's sums is fixed.
int splits_of(const Context& context, const GroupedGemm& p, int tiles) {
  if (p.grouping.tiles) return 1;
  // A cluster stays within one GPC, so clusters cannot fill every slot for a block.
  const int block_slots = kResidentBlocks * context.properties().multiProcessorCount * 9 / 10;
  const int rounds = p.weights.cols / kStageInputs;
  return std::clamp(std::min(block_slots / tiles, rounds / kMinSplitRounds), 1, kMaxSplits);
}

}  // namespace

void prepare_grouped_sm90(Context& context) {
  for (const bool fp8 : {false, true}) {
    context.prepare(kernel_for(context.dtype(), fp8), kRingBytes + kSwizzleBytes);
  }
}

void run_grouped_sm90(const Context& context, const GroupedGemm& p) {
  const int across = p.weight_rows() / kBlockRows;
  const int down = p.tile_count(kLargeTileRows);
  const int splits = splits_of(context, p, across * down);
  context.launch(kernel_for(p.in.dtype, p.weights.scales != nullptr),
                 {.grid = dim3(across * splits, down),
                  .block = kThreads,
                  .shared_bytes = kRingBytes + kSwizzleBytes,
                  .cluster = static_cast<unsigned>(splits)},
                 Params{p, splits});
}

}  // namespace foveal::cuda
