// Rounds 16-bit activations to FP8 (rounded_rows.h), before a W8A8 GEMM whose input was not rounded
// by the op that wrote it. A thread takes one pack in each of kRounds rows; grid y counts the
// blocks across a row.

#include "backends/cuda/gemm/rounded_rows.cuh"
#include "backends/cuda/kernels/elements.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace foveal::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kRounds = 2;

struct Params {
  Matrix from;
  RoundedRows to;
  bool packed;
};

template <class T>
__global__ void __launch_bounds__(kThreads) rounding_kernel(const __grid_constant__ Params p) {
  using Values = Pack<T, kPackWidth>;
  const int col = (blockIdx.y * kThreads + threadIdx.x) * kPackWidth;
  let_next_start();
  wait_for_inputs();
  Values values[kRounds];
#pragma unroll
  for (int i = 0; i < kRounds; ++i) {
    const int row = min(blockIdx.x * kRounds + i, p.from.rows - 1);
    if (p.packed) {
      values[i] =
          col < p.from.cols ? packs_of<T, kPackWidth>(p.from, row)[col / kPackWidth] : Values{};
    } else {
      values[i] = Values::of([&](int j) {
        return col + j < p.from.cols ? packs_of<T, 1>(p.from, row)[col + j][0] : 0.0f;
      });
    }
  }
#pragma unroll
  for (int i = 0; i < kRounds; ++i) {
    const int row = blockIdx.x * kRounds + i;
    write_rounded<kPackWidth>(p.to, row, col, values[i], row < p.to.rows && col < p.to.cols);
  }
}

auto kernel_for(DType dtype) {
  return dtype == DType::kFloat16 ? rounding_kernel<half> : rounding_kernel<nv_bfloat16>;
}

}  // namespace

void prepare_rounding(Context& context) { context.prepare(kernel_for(context.dtype())); }

void run_rounding(const Context& context, const Matrix& from, const RoundedRows& to) {
  const dim3 grid(ceil_div(to.rows, kRounds), ceil_div(to.cols, kThreads * kPackWidth));
  context.launch(kernel_for(from.dtype), {.grid = grid, .block = kThreads},
                 Params{from, to, holds_packs(from)});
}

}  // namespace foveal::cuda
