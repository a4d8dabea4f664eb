// A block multiplies a few lines (rows of a weight) by one tile of tokens. Its warps take turns at
// chunks of 128 inputs, which go straight from memory to registers, and add up their shares in
// order. Blocks are small and many, so that the loads in flight fill the memory bus.
//
// Lines are the tensor cores' tall operand. The first half of a block's lines are gates and the
// second their ups; without a gate they are consecutive. A lane reads 16 consecutive bytes of a
// line and the same inputs of a token, which only reorders the terms of the sum.

#include "backends/cuda/experts/product.cuh"
#include "backends/cuda/kernels/activation.cuh"
#include "backends/cuda/kernels/elements.cuh"

namespace foveal::cuda {
namespace {

constexpr int kMaxWarps = 8;
constexpr int kStepTokens = kStreamedTileRows;
constexpr int kWideSteps = 4;  // Steps of tokens in the tile of a product without lists.

/// A warp's chunk is 4 KiB of either kind of weight.
constexpr FOVEAL_HOST_DEVICE int lines_of(bool fp8) { return fp8 ? 32 : 16; }

__device__ __forceinline__ void read_once(uint32_t (&to)[4], const char* from) {
  asm volatile("ld.global.nc.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "l"(from));
}

/// The row, within its weight, of one of this block's lines.
template <int kLines>
__device__ int row_of_line(const GroupedProduct& p, int line) {
  constexpr int kHalf = kLines / 2;
  if (!p.epilogue.gated) return blockIdx.x * kLines + line;
  return blockIdx.x * kHalf + line % kHalf + line / kHalf * p.out.cols;
}

/// One warp's share of a block's sums.
template <class T, bool kFp8, int kSteps>
class StreamedShare {
 public:
  static constexpr int kLines = lines_of(kFp8);
  using Sums = float[kSteps * kStepTokens][kLines + 4];

  __device__ StreamedShare(const GroupedProduct& p, const RowTile& tile) {
    const int64_t top = int64_t{tile.group} * p.weight_rows();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int64_t row = top + row_of_line<kLines>(p, half * kLines / 2 + quad());
      lines_[half] = static_cast<const char*>(p.weights.values) +
                     row * p.weights.cols * kWeightBytes + lane_of_quad() * 16;
      if constexpr (kFp8) scales_[half] = scales_of(p.weights, row);
    }
    eight_lines_bytes_ = 8 * p.weights.cols * kWeightBytes;
  }

  __device__ void find_tokens(const GroupedProduct& p, const RowTile& tile) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const int row = row_at(p.grouping, tile, step * kStepTokens + quad());
      tokens_[step] = packs_of<T, kPackWidth>(p.in, row / p.fan_out);
    }
  }

  __device__ void read_weights(int chunk) {
#pragma unroll
    for (int eight = 0; eight < kEights; ++eight) {
      const char* from = lines_[eight / kBands] + eight % kBands * eight_lines_bytes_ +
                         chunk * kScaleBlock * kWeightBytes;
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece) {
        read_once(weights_[eight][piece], from + piece * 64);
      }
    }
    if constexpr (kFp8) {
#pragma unroll
      for (int band = 0; band < kBands; ++band) scale_[band] = __ldg(scales_[band] + chunk);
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
      uint32_t lines[4];
      operand(lines, band, depth);
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const uint32_t* words = tokens[step][depth / 2].words + depth % 2 * 2;
        mma<T>(kFp8 ? unscaled[step][band] : sums_[step][band], lines, words[0], words[1]);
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
  static constexpr int kBands = kLines / 16;  // The lines of one instruction.
  static constexpr int kEights = kLines / 8;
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
        to[i] = widen_codes<T, 0>(pieces[depth / 4][depth % 4]);
        to[i + 2] = widen_codes<T, 1>(pieces[depth / 4][depth % 4]);
      } else {
        to[i] = pieces[depth / 2][depth % 2 * 2];
        to[i + 2] = pieces[depth / 2][depth % 2 * 2 + 1];
      }
    }
  }

  const char* lines_[2];
  const float* scales_[2];
  int eight_lines_bytes_;
  const Pack<T, kPackWidth>* tokens_[kSteps];
  uint32_t weights_[kEights][kPieces][4];
  float scale_[kBands];
  float sums_[kSteps][kBands][4] = {};
};

/// Adds up the warps' shares and applies the epilogue.
template <class T, int kLines, class Sums>
__device__ void write_tile(const GroupedProduct& p, const RowTile& tile, const int* rows,
                           const Sums* shares) {
  const T* bias = static_cast<const T*>(p.epilogue.bias.data);
  const int outputs = p.epilogue.gated ? kLines / 2 : kLines;
#pragma unroll 1
  for (int i = threadIdx.y * kWarpSize + threadIdx.x; i < tile.count * kLines;
       i += blockDim.y * kWarpSize) {
    const int place = i / kLines;
    const int line = i % kLines;
    if (line >= outputs) continue;
    const auto total = [&](int of_line) {
      float sum = 0;
#pragma unroll
      for (unsigned warp = 0; warp < kMaxWarps; ++warp) {
        if (warp < blockDim.y) sum += shares[warp][place][of_line];
      }
      return bias ? sum + static_cast<float>(bias[row_of_line<kLines>(p, of_line)]) : sum;
    };
    float value = activated(p.epilogue.activation, total(line));
    if (p.epilogue.gated) value *= total(line + kLines / 2);
    store(p.out, rows[place], row_of_line<kLines>(p, line), value);
  }
}

template <int kTileRows>
__device__ RowTile claim_unlisted_tile(int rows) {
  let_next_start();
  const int first = blockIdx.y * kTileRows;
  return {0, first, min(kTileRows, rows - first)};
}

template <class T, bool kFp8, int kSteps>
__global__ void __launch_bounds__(kMaxWarps* kWarpSize, kSteps == 1 ? 3 : 1)
    streamed_product_kernel(const __grid_constant__ GroupedProduct p) {
  using Share = StreamedShare<T, kFp8, kSteps>;
  constexpr int kTileRows = kSteps * kStepTokens;
  __shared__ typename Share::Sums shares[kMaxWarps];
  __shared__ int rows[kTileRows];
  const RowTile tile =
      p.grouping.tiles ? claim_tile(p.grouping) : claim_unlisted_tile<kTileRows>(p.out.rows);
  if (tile.count == 0) return wait_for_inputs();

  Share share(p, tile);
  int chunk = threadIdx.y;
  share.read_weights(chunk);
  const int row = row_at(p.grouping, tile, threadIdx.x);
  share.find_tokens(p, tile);
  if (threadIdx.y == 0 && threadIdx.x < kTileRows) rows[threadIdx.x] = row;
  wait_for_inputs();
#pragma unroll 1
  while (true) {
    share.multiply(chunk);
    chunk += blockDim.y;
    if (chunk * kScaleBlock >= p.weights.cols) break;
    share.read_weights(chunk);
  }
  share.hand_over(shares[threadIdx.y]);
  __syncthreads();
  write_tile<T, Share::kLines>(p, tile, rows, shares);
}

enum class StreamedKind { kPlain, kFp8, kWideFp8 };

template <class T>
auto streamed_kernel(StreamedKind kind) {
  if (kind == StreamedKind::kPlain) return streamed_product_kernel<T, false, 1>;
  if (kind == StreamedKind::kFp8) return streamed_product_kernel<T, true, 1>;
  return streamed_product_kernel<T, true, kWideSteps>;
}

auto streamed_kernel(DType dtype, StreamedKind kind) {
  return dtype == DType::kFloat16 ? streamed_kernel<half>(kind)
                                  : streamed_kernel<nv_bfloat16>(kind);
}

/// The fewest warps that take the chunks in as few rounds as `most` would.
int even_warps(int chunks, int most) { return ceil_div(chunks, ceil_div(chunks, most)); }

}  // namespace

bool suits_grouped_product(const Matrix& in) {
  return holds_packs(in) && in.cols % kScaleBlock == 0;
}

void prepare_streamed_product(Context& context) {
  for (const auto kind : {StreamedKind::kPlain, StreamedKind::kFp8, StreamedKind::kWideFp8}) {
    context.prepare(streamed_kernel(context.dtype(), kind));
  }
}

void run_streamed_product(const Context& context, const GroupedProduct& p) {
  const bool fp8 = p.weights.scales != nullptr;
  const bool listed = p.grouping.tiles != nullptr;
  const bool wide = fp8 && !listed && p.out.rows > kStepTokens;
  const auto kind = wide ? StreamedKind::kWideFp8 : fp8 ? StreamedKind::kFp8 : StreamedKind::kPlain;
  const int tile_rows = wide ? kWideSteps * kStepTokens : kStepTokens;
  const int tiles = listed ? p.grouping.tile_count : ceil_div(p.out.rows, tile_rows);
  const int warps = even_warps(p.weights.cols / kScaleBlock, kMaxWarps);
  context.launch(
      streamed_kernel(p.in.dtype, kind),
      {.grid = dim3(p.weight_rows() / lines_of(fp8), tiles), .block = dim3(kWarpSize, warps)}, p);
}

}  // namespace foveal::cuda
