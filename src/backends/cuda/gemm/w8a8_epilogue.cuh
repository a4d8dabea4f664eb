#pragma once

// How the W8A8 kernel (w8a8_sm90.cu) turns a tile's sums into its output. A thread has four sums
// for each 8 weight rows: two neighbours in its upper token, then the same two in its lower token,
// which is 8 further on. Every rounding is spelled out, so that all tiles give the same bits.

#include "backends/cuda/gemm/rounded_rows.cuh"
#include "backends/cuda/gemm/w8a8_ring.cuh"
#include "backends/cuda/kernels/activation.cuh"
#include "backends/cuda/kernels/elements.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

namespace foveal::cuda::w8a8 {

/// The rows of the output for a thread's upper and lower token, or -1 past the tile's end.
using OutputRows = int[2];

/// The place of sum `i` among the tile's weight rows.
__device__ __forceinline__ int column_of(int i) { return i / 4 * 8 + lane() % 4 * 2 + i % 2; }

template <class Shape>
__device__ __forceinline__ void scale_and_bias(const Walk<Shape>& at,
                                               float (&sums)[Shape::kHalfRows]) {
  const Params& p = at.p;
  const auto for_each_row = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < Shape::kHalfRows; ++i) {
      if (i % 4 < 2) visit(at.weight_row(i / 4 * 8) + lane() % 4 * 2 + i % 2, sums[i], sums[i + 2]);
    }
  };
  if (p.weights.row_scales) {
    for_each_row([&](int row, float& upper, float& lower) {
      const float scale = __ldg(p.weights.row_scales + min(row, p.weights.rows - 1));
      upper = __fmul_rn(upper, scale);
      lower = __fmul_rn(lower, scale);
    });
  }
  if (p.epilogue.bias.data) {
    const bool f16 = p.epilogue.bias.dtype == DType::kFloat16;
    for_each_row([&](int row, float& upper, float& lower) {
      const uint32_t bits =
          __ldg(static_cast<const uint16_t*>(p.epilogue.bias.data) + min(row, p.weight_rows() - 1));
      const float bias = f16 ? unpack<__half>(bits).x : unpack<nv_bfloat16>(bits).x;
      upper = __fadd_rn(upper, bias);
      lower = __fadd_rn(lower, bias);
    });
  }
}

/// Writes the first kCols outputs of the tile as T. A lane stores 8 outputs at a time.
template <class T, int kCols>
__device__ __forceinline__ void write_packs(const Matrix& out, const OutputRows& rows, int output,
                                            const float* sums) {
  constexpr int kPacks = kCols / kPackWidth;  // In a row. The lower token's follow the upper's.
#pragma unroll
  for (int first = 0; first < 2 * kPacks; first += 4) {
    Pack<T, kPackWidth> values;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float* pair = sums + (first + i) % kPacks * 4 + (first + i) / kPacks * 2;
      values.words[i] = pack<T>(pair[0], pair[1]);
    }
    transpose_words(values.words, lane());
    const int own = first + lane() % 4;
    const bool lower = first >= kPacks || (first + 4 > kPacks && own >= kPacks);
    const int row = lower ? rows[1] : rows[0];
    const int col = output + (lower ? own - kPacks : own) * kPackWidth;
    if (row >= 0 && col < out.cols) packs_of<T, kPackWidth>(out, row)[col / kPackWidth] = values;
  }
}

/// Writes a tile of kScaleBlock outputs, which are one group, as FP8.
template <class T>
__device__ __forceinline__ void write_group(const RoundedRows& out, const OutputRows& rows,
                                            int output, const float* sums) {
  constexpr int kOwn = kScaleBlock / 4;
#pragma unroll
  for (int lower = 0; lower < 2; ++lower) {
    float values[kOwn];
#pragma unroll
    for (int i = 0; i < kOwn; i += 2) {
      const float2 pair = unpack<T>(pack<T>(sums[2 * i + 2 * lower], sums[2 * i + 2 * lower + 1]));
      values[i] = pair.x;
      values[i + 1] = pair.y;
    }
    const float scale = scale_of_group<4, kOwn>(values);
    const float inverse = __frcp_rn(scale);
    const int row = rows[lower];
    if (row >= 0 && lane() % 4 == 0) out.scales(output / kScaleBlock)[row] = scale;
#pragma unroll
    for (int first = 0; first < kOwn; first += 16) {
      uint32_t words[4];  // Each has this lane's two pairs among 16 outputs.
#pragma unroll
      for (int i = 0; i < 4; ++i) words[i] = to_e4m3_word(values, first + 4 * i, inverse);
      transpose_words(words, lane());
      const uint4 in_order{
          __byte_perm(words[0], words[1], 0x5410), __byte_perm(words[2], words[3], 0x5410),
          __byte_perm(words[0], words[1], 0x7632), __byte_perm(words[2], words[3], 0x7632)};
      if (row >= 0) {
        *reinterpret_cast<uint4*>(out.row(row) + output + first * 4 + lane() % 4 * 16) = in_order;
      }
    }
  }
}

template <class Shape, bool kGated>
__device__ __forceinline__ void activate_and_write(const Walk<Shape>& at, const OutputRows& rows,
                                                   float (&sums)[Shape::kHalfRows]) {
  constexpr int kValues = Shape::kHalfRows / (kGated ? 2 : 1);
  const Params& p = at.p;
  const Activation activation = p.epilogue.activation;
  constexpr bool kKnowsErf = Shape::kGeneral || (kGated && Shape::kHalfRows == kScaleBlock);
  if (kKnowsErf && activation == Activation::kGeluExact) {
#pragma unroll
    for (int i = 0; i < kValues; ++i) sums[i] = activated(Activation::kGeluExact, sums[i]);
  } else if (activation != Activation::kNone) {
    const SigmoidGate gate = SigmoidGate::of(activation);
#pragma unroll
    for (int i = 0; i < kValues; ++i) sums[i] = gate(sums[i]);
  }
  if constexpr (kGated) {
#pragma unroll
    for (int i = 0; i < kValues; ++i) sums[i] = __fmul_rn(sums[i], sums[kValues + i]);
  }
  const bool f16 = p.out.dtype == DType::kFloat16;
  if constexpr (Shape::kGeneral) {
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      const int row = rows[i / 2 % 2];
      const int col = at.output + column_of(i);
      if (row >= 0 && col < p.out.cols) store(p.out, row, col, sums[i]);
    }
  } else {
    if constexpr (kGated && Shape::kHalfRows == kScaleBlock) {
      if (p.rounded_out.values) {
        return f16 ? write_group<__half>(p.rounded_out, rows, at.output, sums)
                   : write_group<nv_bfloat16>(p.rounded_out, rows, at.output, sums);
      }
    }
    f16 ? write_packs<__half, 2 * kValues>(p.out, rows, at.output, sums)
        : write_packs<nv_bfloat16, 2 * kValues>(p.out, rows, at.output, sums);
  }
}

template <class Shape>
__device__ __forceinline__ void write_tile(const Walk<Shape>& at, const OutputRows& rows,
                                           float (&sums)[Shape::kHalfRows]) {
  scale_and_bias(at, sums);
  if constexpr (Shape::kHalfRows % 16 == 0) {
    if (at.p.epilogue.gated) return activate_and_write<Shape, true>(at, rows, sums);
  }
  activate_and_write<Shape, false>(at, rows, sums);
}

}  // namespace foveal::cuda::w8a8

#endif
