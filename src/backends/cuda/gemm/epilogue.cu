// out = activation(sums + bias), or with a gate, activation(gate) × up. It follows a cuBLASLt GEMM
// that could not fuse its epilogue. A row of gated sums is all the gates, then all the ups. Grid y
// counts rows, and a thread makes one pack of the output (one element if rows are unaligned).

#include "backends/cuda/gemm/epilogue.h"
#include "backends/cuda/kernels/activation.cuh"
#include "backends/cuda/kernels/elements.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace foveal::cuda {
namespace {

constexpr int kThreads = 256;

struct Params {
  Epilogue epilogue;
  Matrix sums;
  Matrix out;
};

// The rows that the GEMM wrote last are the likeliest to be in L2, so they go first.
template <class T, int kWidth>
__global__ void __launch_bounds__(kThreads) epilogue_kernel(const Params p) {
  let_next_start();
  wait_for_inputs();
  const int row = gridDim.y - 1 - blockIdx.y;
  const int pack = blockIdx.x * kThreads + threadIdx.x;
  const int packs = p.out.cols / kWidth;
  if (pack >= packs) return;

  const Epilogue& epilogue = p.epilogue;
  const auto* sums = packs_of<T, kWidth>(p.sums, row);
  const Pack<T, kWidth> gates = sums[pack];
  const Pack<T, kWidth> ups = sums[epilogue.gated ? packs + pack : pack];
  using Floats = Pack<float, kWidth>;
  const auto biased = [&](const Pack<T, kWidth>& sum, int first) {
    if (!epilogue.bias.data) return Floats::of([&](int i) { return sum[i]; });
    return Floats::of([&](int i) { return sum[i] + load(epilogue.bias, 0, first + i); });
  };
  const Floats gate = biased(gates, pack * kWidth);
  const Floats up = epilogue.gated ? biased(ups, p.out.cols + pack * kWidth)
                                   : Floats::of([](int) { return 1.0f; });
  // The common case has a branch of its own, without a choice for each element.
  const auto finish = [&](Activation activation) {
    packs_of<T, kWidth>(p.out, row)[pack] =
        Pack<T, kWidth>::of([&](int i) { return activated(activation, gate[i]) * up[i]; });
  };
  if (epilogue.activation == Activation::kSilu) return finish(Activation::kSilu);
  finish(epilogue.activation);
}

template <int kWidth>
auto kernel_for(DType dtype) {
  if (dtype == DType::kFloat32) return epilogue_kernel<float, kWidth>;
  if (dtype == DType::kFloat16) return epilogue_kernel<half, kWidth>;
  return epilogue_kernel<nv_bfloat16, kWidth>;
}

}  // namespace

void prepare_epilogue(Context& context) {
  for (const DType dtype : {context.dtype(), DType::kFloat32}) {
    context.prepare(kernel_for<1>(dtype));
    context.prepare(kernel_for<kPackWidth>(dtype));
  }
}

void apply_epilogue(const Context& context, const Epilogue& epilogue, Matrix sums, Matrix out) {
  const bool packed = holds_packs(sums) && holds_packs(out);
  const int packs = packed ? out.cols / kPackWidth : out.cols;
  context.launch(packed ? kernel_for<kPackWidth>(out.dtype) : kernel_for<1>(out.dtype),
                 {.grid = dim3(ceil_div(packs, kThreads), out.rows), .block = kThreads},
                 Params{epilogue, sums, out});
}

}  // namespace foveal::cuda
