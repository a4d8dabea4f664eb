// Kernels that write weights. An FP8 weight is row-major E4M3 values, with one float32 scale for
// each block of kScaleBlock × kScaleBlock; the scales are row-major too.

#include "backends/cuda/gemm/grouped.cuh"
#include "backends/cuda/gemm/weights.h"
#include "backends/cuda/kernels/elements.cuh"
#include "ops/fp8.h"

namespace foveal::cuda {
namespace {

constexpr int kWriterThreads = 256;
constexpr int kBlocksPerPart = 64;

/// The 4-bit value nearest to `value`, as `Weight::read_codes` rounds it.
__device__ int nearest_nibble(WeightFormat::Element element, float value) {
  if (element == WeightFormat::Element::kInt4) return min(max(__float2int_rn(value), 0), 15);
  const float size = fabsf(value);
  return (signbit(value) ? 8 : 0) + (size > 0.25f) + (size > 0.75f) + (size > 1.25f) +
         (size > 1.75f) + (size > 2.5f) + (size > 3.5f) + (size > 5);
}

// Draws dummy weights, at load. Grid x counts the parts, and a warp draws one row at a time.
__global__ void __launch_bounds__(kWriterThreads) draw_kernel(const RandomPart* parts) {
  wait_for_inputs();
  const RandomPart part = parts[blockIdx.x];
  // The mean is added by itself, not in an FMA, since the host rounds after the multiplication.
  const RandomValues centered{.key = part.values.key, .spread = part.values.spread};
  const Matrix& to = part.to;
  for (int row = blockIdx.y * blockDim.y + threadIdx.y; row < to.rows;
       row += gridDim.y * blockDim.y) {
    const auto value = [&](int col) {
      return __fadd_rn(part.values.mean,
                       centered.at(part.first + row * part.stride + col * part.col_stride));
    };
    const WeightFormat format{part.element};
    uint8_t* codes = static_cast<uint8_t*>(to.data) + row * format.row_bytes(to.stride);
    for (int i = threadIdx.x; i < format.row_bytes(to.cols); i += kWarpSize) {
      if (format.four_bits()) {
        codes[i] = nearest_nibble(part.element, value(2 * i)) |
                   nearest_nibble(part.element, value(2 * i + 1)) << 4;
      } else if (format.quantized()) {
        codes[i] = to_e4m3(value(i));
      } else {
        store(to, row, i, value(i));
      }
    }
  }
}

// Sets to NaN the scale of values that include a NaN, at load. A block takes one scale's values.
__global__ void __launch_bounds__(kWriterThreads) mark_nan_kernel(const WeightStack weights) {
  constexpr int kPieces = kScaleBlock / sizeof(uint4);
  wait_for_inputs();
  const int across = weights.cols / kScaleBlock;
  const int64_t top = int64_t{blockIdx.x / across} * kScaleBlock;
  const uint4* pieces = static_cast<const uint4*>(weights.values) + blockIdx.x % across * kPieces;
  // Adding 1 to a value's low seven bits carries into the eighth only from NaN.
  const auto carries = [](uint32_t quantized) { return (quantized & 0x7f7f7f7f) + 0x01010101; };
  uint32_t found = 0;
#pragma unroll
  for (int i = 0; i < kScaleBlock * kPieces; i += kWriterThreads) {
    const int64_t row = top + (i + threadIdx.x) / kPieces;
    const uint4 quantized = pieces[row * across * kPieces + threadIdx.x % kPieces];
    found |=
        carries(quantized.x) | carries(quantized.y) | carries(quantized.z) | carries(quantized.w);
  }
  if (found & 0x80808080) const_cast<float*>(weights.scales)[blockIdx.x] = NAN;
}

struct Dequantization {
  WeightStack weights;
  Matrix to;
};

// to = value × scale, before each GEMM whose kernel cannot read FP8. A block takes one scale's
// values, and a thread one pack of several rows, which it loads while the kernel before it runs.
template <class T>
__global__ void __launch_bounds__(kWriterThreads) dequantize_kernel(const Dequantization p) {
  constexpr int kPacks = kScaleBlock / kPackWidth;
  constexpr int kRowsAtOnce = kWriterThreads / kPacks;
  constexpr int kRounds = kScaleBlock / kRowsAtOnce;
  let_next_start();
  const int64_t top = blockIdx.y * kScaleBlock + threadIdx.x / kPacks;
  const int pack = blockIdx.x * kPacks + threadIdx.x % kPacks;
  const float scale = scales_of(p.weights, top)[blockIdx.x];
  uint2 quantized[kRounds];
#pragma unroll
  for (int i = 0; i < kRounds; ++i) {
    const int64_t first = (top + i * kRowsAtOnce) * (p.weights.cols / kPackWidth);
    quantized[i] = __ldcs(static_cast<const uint2*>(p.weights.values) + first + pack);
  }
  wait_for_inputs();
#pragma unroll
  for (int i = 0; i < kRounds; ++i) {
    const Pack<T, kPackWidth> values{
        {dequantize_e4m3<T, 0>(quantized[i].x), dequantize_e4m3<T, 1>(quantized[i].x),
         dequantize_e4m3<T, 0>(quantized[i].y), dequantize_e4m3<T, 1>(quantized[i].y)}};
    const int64_t row = top + i * kRowsAtOnce;
    if (row >= p.to.rows || pack * kPackWidth >= p.to.cols) return;
    const float factor = scale * row_scale_of(p.weights, row);
    if (p.to.cols % kPackWidth == 0) {
      packs_of<T, kPackWidth>(p.to, row)[pack] =
          Pack<T, kPackWidth>::of([&](int col) { return values[col] * factor; });
      continue;
    }
#pragma unroll
    for (int j = 0; j < kPackWidth; ++j) {
      const int col = pack * kPackWidth + j;
      if (col < p.to.cols) static_cast<T*>(p.to.data)[row * p.to.stride + col] = values[j] * factor;
    }
  }
}

auto dequantize_kernel_for(DType dtype) {
  return dtype == DType::kFloat16 ? dequantize_kernel<half> : dequantize_kernel<nv_bfloat16>;
}

}  // namespace

void draw_parts(const Context& context, const RandomPart* parts, size_t count) {
  context.launch(
      draw_kernel,
      {.grid = dim3(count, kBlocksPerPart), .block = dim3(kWarpSize, kWriterThreads / kWarpSize)},
      parts);
}

void mark_nan_scales(const Context& context, const WeightStack& weights, int64_t rows) {
  const int64_t squares = rows / kScaleBlock * (weights.cols / kScaleBlock);
  context.launch(mark_nan_kernel, {.grid = dim3(squares), .block = kWriterThreads}, weights);
}

void prepare_dequantize(Context& context, const WeightStack& weights) {
  if (weights.four_bit.strips) return prepare_unpack_four_bit(context, weights.four_bit);
  context.prepare(dequantize_kernel_for(context.dtype()));
}

void dequantize(const Context& context, const WeightStack& weights, Matrix to) {
  if (weights.four_bit.strips) return unpack_four_bit(context, weights.four_bit, to);
  context.launch(dequantize_kernel_for(to.dtype),
                 {.grid = dim3(ceil_div(to.cols, kScaleBlock), ceil_div(to.rows, kScaleBlock)),
                  .block = kWriterThreads},
                 Dequantization{weights, to});
}

}  // namespace foveal::cuda
