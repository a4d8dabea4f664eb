// RMS norm or layer norm, optionally after adding a branch to the float32 residual stream in place.
// It runs for every Norm that `both_norms_kernel` does not take.
//
// A block normalizes one row. Each thread keeps its first kHeld packs in registers, which covers
// the rows of real models; it reads any further ones from memory again in each pass.

#include <algorithm>

#include "backends/cuda/gemm/rounded_rows.cuh"
#include "backends/cuda/kernels/elements.cuh"
#include "backends/cuda/kernels/norm.h"
#include "backends/cuda/kernels/reduce.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace foveal::cuda {
namespace {

constexpr int kMaxThreads = 512;
constexpr int kHeld = 4;
constexpr int kWide = 4;  // Elements in a pack where rows are aligned: 16 bytes of the stream.

/// What a thread knows of one pack of its row.
template <class T, class In, int kWidth>
struct Slot {
  Pack<In, kWidth> in;
  Pack<T, kWidth> branch;
  Pack<T, kWidth> weight;
  Pack<T, kWidth> bias;

  __device__ void load_parameters(const NormCall& p, int pack) {
    weight = packs_of<T, kWidth>(p.weight, 0)[pack];
    if (p.bias.data) bias = packs_of<T, kWidth>(p.bias, 0)[pack];
  }

  __device__ void load_row(const NormCall& p, int pack, bool with_branch) {
    in = packs_of<In, kWidth>(p.in, blockIdx.x)[pack];
    if (with_branch) branch = packs_of<T, kWidth>(p.branch, blockIdx.x)[pack];
  }

  __device__ void add_branch(const NormCall& p, int pack) {
    in = Pack<In, kWidth>::of([&](int i) { return in[i] + branch[i]; });
    packs_of<In, kWidth>(p.in, blockIdx.x)[pack] = in;
  }

  __device__ void write(const NormCall& p, int pack, float mean, float scale) const {
    const auto out = Pack<T, kWidth>::of([&](int i) {
      const float scaled = (in[i] - mean) * scale * (weight[i] + p.weight_offset);
      return p.bias.data ? scaled + bias[i] : scaled;
    });
    packs_of<T, kWidth>(p.out, blockIdx.x)[pack] = out;
    if constexpr (kWidth == kWide) {
      // A warp's packs are one group, and rows that are rounded are whole groups.
      if (p.rounded.values) write_rounded<kWidth>(p.rounded, blockIdx.x, pack * kWidth, out);
    }
  }
};

template <class T, class In, int kWidth>
__global__ void __launch_bounds__(kMaxThreads, 2) norm_kernel(const NormCall p) {
  using Packs = Slot<T, In, kWidth>;
  const int packs = p.in.cols / kWidth;
  const bool adds = sizeof(In) == sizeof(float) && p.branch.data;
  Packs held[kHeld];
  const auto for_held = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      const int pack = i * blockDim.x + threadIdx.x;
      if (pack < packs) visit(held[i], pack);
    }
  };
  const auto for_rest = [&](bool with_branch, auto visit) {
#pragma unroll 1
    for (int pack = kHeld * blockDim.x + threadIdx.x; pack < packs; pack += blockDim.x) {
      Packs slot;
      slot.load_row(p, pack, with_branch);
      visit(slot, pack);
    }
  };
  const auto average = [&](auto term) {
    float sum = 0;
    const auto add = [&](const Packs& slot, int) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) sum += term(slot.in[i]);
    };
    for_held(add);
    for_rest(false, add);
    return block_reduce(sum, Sum{}) / p.in.cols;
  };

  let_next_start();
  for_held([&](Packs& slot, int pack) { slot.load_parameters(p, pack); });
  wait_for_inputs();
  for_held([&](Packs& slot, int pack) { slot.load_row(p, pack, adds); });
  if (adds) {
    const auto add_branch = [&](Packs& slot, int pack) { slot.add_branch(p, pack); };
    for_held(add_branch);
    for_rest(true, add_branch);
  }
  const float mean = p.kind == Norm::Kind::kLayer ? average([](float x) { return x; }) : 0;
  const float variance = average([&](float x) { return (x - mean) * (x - mean); });
  const float scale = rsqrtf(variance + p.epsilon);
  for_held([&](Packs& slot, int pack) { slot.write(p, pack, mean, scale); });
  for_rest(false, [&](Packs& slot, int pack) {
    slot.load_parameters(p, pack);
    slot.write(p, pack, mean, scale);
  });
}

struct BothNorms {
  NormCall first;
  NormCall second;
};

/// Two RMS norms fused: stream += first(branch), then out = second(stream). It runs where a layer
/// normalizes its branch and `try_both_norms` agrees. A block holds one whole row in registers.
template <class T>
__global__ void __launch_bounds__(kMaxThreads, 2) both_norms_kernel(const BothNorms p) {
  using Halves = Pack<T, kWide>;
  Slot<T, float, kWide> held[kHeld];
  Halves first_weights[kHeld];
  const auto for_held = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      const int pack = i * blockDim.x + threadIdx.x;
      if (pack < p.second.in.cols / kWide) visit(i, pack);
    }
  };
  const auto scale_of = [&](const NormCall& norm, auto values) {
    float sum = 0;
    for_held([&](int i, int) {
#pragma unroll
      for (int j = 0; j < kWide; ++j) sum += values(i)[j] * values(i)[j];
    });
    return rsqrtf(block_reduce(sum, Sum{}) / norm.in.cols + norm.epsilon);
  };

  let_next_start();
  for_held([&](int i, int pack) {
    first_weights[i] = packs_of<T, kWide>(p.first.weight, 0)[pack];
    held[i].weight = packs_of<T, kWide>(p.second.weight, 0)[pack];
  });
  wait_for_inputs();
  for_held([&](int i, int pack) { held[i].load_row(p.second, pack, true); });
  const float first_scale = scale_of(p.first, [&](int i) { return held[i].branch; });
  for_held([&](int i, int pack) {
    held[i].branch = Halves::of([&](int j) {
      return held[i].branch[j] * first_scale * (first_weights[i][j] + p.first.weight_offset);
    });
    held[i].add_branch(p.second, pack);
  });
  const float scale = scale_of(p.second, [&](int i) { return held[i].in; });
  for_held([&](int i, int pack) {
    packs_of<T, kWide>(p.second.out, blockIdx.x)[pack] = Halves::of([&](int j) {
      return held[i].in[j] * scale * (held[i].weight[j] + p.second.weight_offset);
    });
  });
}

auto both_norms_for(DType dtype) {
  return dtype == DType::kFloat16 ? both_norms_kernel<half> : both_norms_kernel<nv_bfloat16>;
}

LaunchShape shape_for(int rows, int packs) {
  const int threads = std::min(round_up(ceil_div(packs, kHeld), kWarpSize), kMaxThreads);
  return {.grid = dim3(rows), .block = dim3(threads)};
}

template <class T>
auto kernel_for(bool float_in, bool packed) {
  if (float_in) return packed ? norm_kernel<T, float, kWide> : norm_kernel<T, float, 1>;
  return packed ? norm_kernel<T, T, kWide> : norm_kernel<T, T, 1>;
}

auto kernel_for(DType dtype, bool float_in, bool packed) {
  return dtype == DType::kFloat16 ? kernel_for<half>(float_in, packed)
                                  : kernel_for<nv_bfloat16>(float_in, packed);
}

}  // namespace

bool is_packed(const NormCall& call) {
  return holds_packs(call.in) && holds_packs(call.branch) && holds_packs(call.out);
}

void prepare_norm(Context& context) {
  context.prepare(both_norms_for(context.dtype()));
  for (const bool float_in : {false, true}) {
    for (const bool packed : {false, true}) {
      context.prepare(kernel_for(context.dtype(), float_in, packed));
    }
  }
}

void run_norm(const Context& context, const NormCall& call) {
  const bool packed = is_packed(call);
  context.launch(kernel_for(context.dtype(), call.in.dtype == DType::kFloat32, packed),
                 shape_for(call.in.rows, packed ? call.in.cols / kWide : call.in.cols), call);
}

bool try_both_norms(const Context& context, const NormCall& first, const NormCall& second) {
  const auto is_plain = [](const NormCall& call) {
    return call.kind == Norm::Kind::kRms && !call.bias.data;
  };
  const int packs = second.in.cols / kWide;
  if (!is_plain(first) || !is_plain(second) || !is_packed(second) || packs > kHeld * kMaxThreads) {
    return false;
  }
  context.launch(both_norms_for(context.dtype()), shape_for(second.in.rows, packs),
                 BothNorms{first, second});
  return true;
}

}  // namespace foveal::cuda
