// Converts 4-bit weights into the layout of layout.h, at load, and out of it into the model's type,
// before each GEMM whose kernel cannot read them.

#include "backends/cuda/gemm/four_bit/formats.cuh"
#include "backends/cuda/gemm/four_bit/packing.h"
#include "backends/cuda/kernels/elements.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "ops/weight_format.h"

namespace foveal::cuda {
namespace {

constexpr int kPackingThreads = kBlockCodeBytes / sizeof(uint32_t);
constexpr int kBlocksPerJob = 128;
constexpr int kUnpackingWarps = 4;

/// The row of a weight of `rows` that is row `strip_row` of a strip; -1 for padding.
__device__ int plain_row(int rows, bool gated, int strip, int strip_row) {
  const int row = strip * kStripRows + strip_row;
  if (row >= rows) return -1;
  return gated ? row / 2 + row % 2 * (rows / 2) : row;
}

/// One strip of a job. Its padding reads as zeros.
struct PlainStrip {
  const PackingJob& job;
  int strip;

  __device__ int row(int strip_row) const {
    return plain_row(job.rows, job.to.gated, strip, strip_row);
  }
  __device__ float factor(const Matrix& factors, int strip_row, int group) const {
    return row(strip_row) < 0 || group >= factors.cols ? 0 : load(factors, row(strip_row), group);
  }
  /// The codes of an even `col` and the next.
  __device__ uint32_t two_codes(int strip_row, int col) const {
    if (row(strip_row) < 0 || col >= job.cols) return 0;
    return job.codes[int64_t{row(strip_row)} * ceil_div(job.cols, 2) + col / 2];
  }
};

/// Writes the factor of each row, and the power of two by which its INT4 scales are stored larger.
template <class Format>
__device__ void normalize_rows(const PlainStrip& from, float* factors, int* exponents) {
  constexpr int kRowThreads = kPackingThreads / kStripRows;
  const PackingJob& job = from.job;
  const int row = threadIdx.x / kRowThreads;
  float largest = 0;
  for (int group = threadIdx.x % kRowThreads; group < job.scales.cols; group += kRowThreads) {
    const float scale = from.factor(job.scales, row, group);
    largest = fmaxf(largest, isnan(scale) ? INFINITY : fabsf(scale));
  }
  for (int distance = 1; distance < kRowThreads; distance *= 2) {
    largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, distance));
  }
  if (threadIdx.x % kRowThreads != 0) return;
  float factor = NAN;
  exponents[row] = 0;
  if (isfinite(largest)) {
    if constexpr (Format::kNvfp4) {
      factor = Format::kShortfall * from.factor(job.row_scales, row, 0);
    } else {
      exponents[row] = Format::kScaleExponent - (largest > 0 ? ilogbf(largest) : 0);
      factor = ldexpf(1, Format::kUnitExponent - exponents[row] - row % 2 * 4);
    }
  }
  factors[row] = factor;
}

/// This thread's word of a block's codes.
template <class Format>
__device__ uint32_t pack_codes(const PlainStrip& from, int block) {
  const int lane = threadIdx.x / kHalfSteps % kWarpSize;
  const int half = threadIdx.x / kHalfSteps / kWarpSize;
  const int step = (2 * block + half) * kHalfSteps + threadIdx.x % kHalfSteps;
  uint32_t word = 0;
#pragma unroll
  for (int reg = 0; reg < 4; ++reg) {
    const int row = lane / 4 * 2 + reg % 2;
    uint32_t codes = from.two_codes(row, step * kStepInputs + reg / 2 * 8 + lane % 4 * 2);
    if constexpr (Format::kNvfp4) {
      const float scale = from.factor(from.job.scales, row, step);
      codes = scale > 0 ? codes : scale < 0 ? codes ^ 0x88 : 0;
    }
    word |= Format::place(reg, codes & 15) | Format::place(reg, codes >> 4) << 16;
  }
  return word;
}

template <class Format>
__device__ void pack_scales(const PlainStrip& from, int block, const int* exponents, char* to) {
  const PackingJob& job = from.job;
  const int groups = job.to.block_groups;
  const int thread = threadIdx.x;
  if constexpr (Format::kNvfp4) {
    if (thread >= kWarpSize) return;
    uint32_t word = 0;
    for (int i = 0; i < 4; ++i) {
      const float scale =
          from.factor(job.scales, thread / 4 * 2 + i % 2, block * groups + thread % 4 * 2 + i / 2);
      const int byte = (__float_as_int(fabsf(scale)) >> 20) - (127 - Format::kScaleBias) * 8;
      const uint32_t bits = min(max(byte, 0), 247) << (Format::kScaleShift + i % 2 * 16);
      word |= __funnelshift_r(bits, bits, i / 2 * 8);
    }
    reinterpret_cast<uint32_t*>(to)[thread] = word;
  } else {
    if (thread >= groups * kStripRows) return;
    const int row = thread % kStripRows;
    const int group = block * groups + thread / kStripRows;
    reinterpret_cast<typename Format::T*>(to)[thread] =
        ldexpf(from.factor(job.scales, row, group), exponents[row]);
    if (!job.to.zero_points) return;
    to[2 * groups * kStripRows + thread] = __float2int_rn(from.factor(job.zero_points, row, group));
  }
}

template <class Format>
__device__ void pack_strips(const PackingJob& job) {
  __shared__ int exponents[kStripRows];
  const FourBitStack& stack = job.to;
  for (int strip = blockIdx.y; strip < stack.weight_strips; strip += gridDim.y) {
    const PlainStrip from{job, strip};
    const int64_t index = int64_t{job.index} * stack.weight_strips + strip;
    normalize_rows<Format>(from, stack.row_factors + index * kStripRows, exponents);
    __syncthreads();
    char* to = stack.strips + index * stack.strip_bytes();
    for (int block = 0; block < stack.strip_blocks; ++block, to += stack.block_bytes()) {
      reinterpret_cast<uint32_t*>(to)[threadIdx.x] = pack_codes<Format>(from, block);
      pack_scales<Format>(from, block, exponents, to + kBlockCodeBytes);
    }
    __syncthreads();
  }
}

// Grid x counts the jobs, and a thread block packs one strip at a time.
template <class T>
__global__ void __launch_bounds__(kPackingThreads) packing_kernel(const PackingJob* jobs) {
  wait_for_inputs();
  const PackingJob job = jobs[blockIdx.x];
  job.to.nvfp4 ? pack_strips<Nvfp4Format<T>>(job) : pack_strips<Int4Format<T, true>>(job);
}

struct Unpacking {
  FourBitStack stack;
  Matrix to;
  bool packed;
};

// A warp dequantizes one block while the kernel before it runs, and turns it into whole rows in
// shared memory.
template <class Format>
__global__ void __launch_bounds__(kUnpackingWarps* kWarpSize) unpacking_kernel(const Unpacking p) {
  using T = typename Format::T;
  using P = Packed<T>;
  constexpr int kRowPacks = kBlockInputs / kPackWidth;
  // The padding spreads the pairs over the banks.
  __shared__ Pack<T, kPackWidth> staged[kUnpackingWarps][kStripPairs][2 * kRowPacks + 1];
  let_next_start();
  const int warp = threadIdx.x / kWarpSize;
  const int64_t index = int64_t{blockIdx.x} * kUnpackingWarps + warp;
  const int strip = index / p.stack.strip_blocks;
  const Format format(p.stack);
  const float2 factors =
      reinterpret_cast<const float2*>(p.stack.row_factors)[strip * kStripPairs + pair_of_lane()];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const auto loaded = format.load(p.stack.strips + index * p.stack.block_bytes(), half);
#pragma unroll
    for (int step = 0; step < kHalfSteps; ++step) {
      uint32_t values[4];
      Format::dequantize(loaded, step, values);
#pragma unroll
      for (int reg = 0; reg < 4; ++reg) {
        const float factor = reg % 2 == 0 ? factors.x : factors.y;
        const auto two = P::of(values[reg]);
        const int pack = reg % 2 * kRowPacks + 2 * (half * kHalfSteps + step) + reg / 2;
        staged[warp][pair_of_lane()][pack].words[lane_id() % 4] =
            P::bits({static_cast<float>(two.x) * factor, static_cast<float>(two.y) * factor});
      }
    }
  }
  __syncwarp();
  wait_for_inputs();
  const int col = index % p.stack.strip_blocks * kBlockInputs + lane_id() % kRowPacks * kPackWidth;
#pragma unroll
  for (int pair = 0; pair < kStripPairs; ++pair) {
    const int row = plain_row(p.to.rows, p.stack.gated, strip, 2 * pair + lane_id() / kRowPacks);
    if (row < 0 || col >= p.to.cols) continue;
    const Pack<T, kPackWidth>& values = staged[warp][pair][lane_id()];
    T* to = static_cast<T*>(p.to.data) + row * p.to.stride + col;
    if (p.packed) {
      *reinterpret_cast<Pack<T, kPackWidth>*>(to) = values;
      continue;
    }
#pragma unroll 1
    for (int i = 0; i < min(kPackWidth, p.to.cols - col); ++i) {
      to[i] = reinterpret_cast<const T*>(&values)[i];
    }
  }
}

auto unpacking_kernel_for(DType dtype, const FourBitStack& stack) {
  return with_format(dtype, stack, []<class Format>(std::type_identity<Format>) {
    return unpacking_kernel<Format>;
  });
}

}  // namespace

void pack_four_bit(const Context& context, const PackingJob* jobs, size_t count) {
  context.launch(
      context.dtype() == DType::kFloat16 ? packing_kernel<half> : packing_kernel<nv_bfloat16>,
      {.grid = dim3(count, kBlocksPerJob), .block = kPackingThreads}, jobs);
}

void prepare_unpack_four_bit(Context& context, const FourBitStack& stack) {
  context.prepare(unpacking_kernel_for(context.dtype(), stack));
}

void unpack_four_bit(const Context& context, const FourBitStack& stack, Matrix to) {
  static_assert(kScaleBlock / kStripRows % kUnpackingWarps == 0);
  context.launch(unpacking_kernel_for(to.dtype, stack),
                 {.grid = dim3(stack.weight_strips / kUnpackingWarps * stack.strip_blocks),
                  .block = kUnpackingWarps * kWarpSize},
                 Unpacking{stack, to, holds_packs(to)});
}

}  // namespace foveal::cuda
