// RMS norm or layer norm, optionally after adding a branch to the float32 residual stream in place.
// In every kernel here, a block normalizes one row.
//
// `norm_kernel` takes any call that the two after it do not. Each thread keeps its first kHeld
// packs in registers, and reads any further ones from memory again in each pass.

#include <algorithm>

#include "backends/cuda/gemm/rounded_rows.cuh"
#include "backends/cuda/kernels/elements.cuh"
#include "backends/cuda/kernels/norm.h"
#include "backends/cuda/kernels/reduce.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace foveal::cuda {
namespace {

constexpr int kMaxThreads = 512;
constexpr int kMaxStreamThreads = 1024;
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
    packs_of<T, kWidth>(p.out, blockIdx.x)[pack] = Pack<T, kWidth>::of([&](int i) {
      const float scaled = (in[i] - mean) * scale * (weight[i] + p.weight_offset);
      return p.bias.data ? scaled + bias[i] : scaled;
    });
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

/// The usual case, as little code as can be, since a decode step waits for each line of it to be
/// fetched: a float32 stream in aligned rows, of which a thread holds one pack. It
/// can also write the output as FP8.
template <class T, bool kLayer>
__global__ void __launch_bounds__(kMaxStreamThreads, 2)
    stream_norm_kernel(const __grid_constant__ NormCall p) {
  using Halves = Pack<T, kPackWidth>;
  using Floats = Pack<float, kPackWidth>;
  __shared__ float of_warp[1 + kLayer][kWarpSize];
  const int row = blockIdx.x;
  const bool present = threadIdx.x * kPackWidth < p.in.cols;
  const int pack = present ? threadIdx.x : 0;
  const auto average = [&](float* partial, auto term) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kPackWidth; ++i) sum += term(i);
    sum = warp_reduce(present ? sum : 0, Sum{});
    const unsigned lane = threadIdx.x % kWarpSize;
    if (lane == 0) partial[threadIdx.x / kWarpSize] = sum;
    __syncthreads();
    sum = warp_reduce(lane < blockDim.x / kWarpSize ? partial[lane] : 0, Sum{});
    return __fdividef(sum, p.in.cols);
  };

  let_next_start();
  const Halves weight = packs_of<T, kPackWidth>(p.weight, 0)[pack];
  const Halves bias = kLayer && p.bias.data ? packs_of<T, kPackWidth>(p.bias, 0)[pack] : Halves{};
  Floats* stream = packs_of<float, kPackWidth>(p.in, row) + pack;
  wait_for_inputs();
  Floats in = present ? *stream : Floats{};
  if (p.branch.data && present) {
    const Halves branch = packs_of<T, kPackWidth>(p.branch, row)[pack];
    in = Floats::of([&](int i) { return in[i] + branch[i]; });
    *stream = in;
  }
  const float mean = kLayer ? average(of_warp[kLayer], [&](int i) { return in[i]; }) : 0;
  const float variance =
      average(of_warp[0], [&](int i) { return (in[i] - mean) * (in[i] - mean); });
  const float scale = rsqrtf(variance + p.epsilon);
  const Halves out = Halves::of([&](int i) {
    const float scaled = (in[i] - mean) * scale * (weight[i] + p.weight_offset);
    return kLayer ? scaled + bias[i] : scaled;
  });
  if (present) packs_of<T, kPackWidth>(p.out, row)[pack] = out;
  if (p.rounded.values) write_rounded<kPackWidth>(p.rounded, row, pack * kPackWidth, out, present);
}

auto stream_norm_for(DType dtype, Norm::Kind kind) {
  const bool f16 = dtype == DType::kFloat16;
  if (kind == Norm::Kind::kLayer) {
    return f16 ? stream_norm_kernel<half, true> : stream_norm_kernel<nv_bfloat16, true>;
  }
  return f16 ? stream_norm_kernel<half, false> : stream_norm_kernel<nv_bfloat16, false>;
}

/// A whole Junction of RMS norms, in the manner of `stream_norm_kernel`. Without kWhole, it has
/// neither `beside` nor further reads. Values are rounded to T wherever separate ops would.
template <class T, bool kWhole>
__global__ void __launch_bounds__(kMaxStreamThreads)
    junction_kernel(const __grid_constant__ JunctionCall p) {
  using Halves = Pack<T, kPackWidth>;
  using Floats = Pack<float, kPackWidth>;
  constexpr int kReads = kWhole ? JunctionCall::kReads : 1;
  __shared__ float of_warp[4][kWarpSize];
  const int row = blockIdx.x;
  const unsigned lane = threadIdx.x % kWarpSize;
  const bool present = threadIdx.x * kPackWidth < p.stream.cols;
  const int pack = present ? threadIdx.x : 0;
  const auto add_squares = [&](int slot, const auto& values) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kPackWidth; ++i) sum += values[i] * values[i];
    sum = warp_reduce(present ? sum : 0, Sum{});
    if (lane == 0) of_warp[slot][threadIdx.x / kWarpSize] = sum;
  };
  const auto mean_square = [&](int slot) {  // After a barrier.
    const float part = lane < blockDim.x / kWarpSize ? of_warp[slot][lane] : 0;
    return __fdividef(warp_reduce(part, Sum{}), p.stream.cols);
  };
  const auto normed = [](const auto& values, float mean, const JunctionNorm& norm,
                         const Halves& weight) {
    const float scale = rsqrtf(mean + norm.epsilon);
    return Halves::of([&](int i) { return values[i] * scale * (weight[i] + norm.weight_offset); });
  };
  const auto weight_of = [&](const JunctionNorm& norm) {
    return norm.weight ? static_cast<const Halves*>(norm.weight)[pack] : Halves{};
  };
  const auto own_pack = [&](const JunctionNorm& of) {
    return packs_of<T, kPackWidth>(of.rows, row) + pack;
  };

  let_next_start();
  const Halves sum_weight = weight_of(p.sum);
  const Halves branch_weight = kWhole ? weight_of(p.branch) : Halves{};
  const Halves beside_weight = kWhole ? weight_of(p.beside) : Halves{};
  Halves read_weights[kReads];
#pragma unroll
  for (int i = 0; i < kReads; ++i) read_weights[i] = weight_of(p.reads[i]);
  Floats* stream = packs_of<float, kPackWidth>(p.stream, row) + pack;
  wait_for_inputs();

  Floats values = present ? *stream : Floats{};
  Halves branch = present ? *own_pack(p.branch) : Halves{};
  if (kWhole && p.beside.rows.data) {
    Halves beside = present ? *own_pack(p.beside) : Halves{};
    add_squares(2, branch);
    add_squares(3, beside);
    __syncthreads();
    branch = normed(branch, mean_square(2), p.branch, branch_weight);
    beside = normed(beside, mean_square(3), p.beside, beside_weight);
    branch = Halves::of([&](int i) { return branch[i] + beside[i]; });
  }
  add_squares(0, branch);
  __syncthreads();
  branch = normed(branch, mean_square(0), p.sum, sum_weight);
  values = Floats::of([&](int i) { return p.scale * (values[i] + branch[i]); });
  if (present) *stream = values;
  add_squares(1, values);
  __syncthreads();
  const float mean = mean_square(1);
#pragma unroll
  for (int i = 0; i < kReads; ++i) {
    const JunctionNorm& read = p.reads[i];
    if (!read.rows.data) continue;
    const Halves out = read.weight ? normed(values, mean, read, read_weights[i])
                                   : Halves::of([&](int j) { return values[j]; });
    if (present) *own_pack(read) = out;
    if (i == 0 && p.rounded.values) {
      write_rounded<kPackWidth>(p.rounded, row, pack * kPackWidth, out, present);
    }
  }
}

auto junction_for(DType dtype, bool whole) {
  const bool f16 = dtype == DType::kFloat16;
  if (whole) return f16 ? junction_kernel<half, true> : junction_kernel<nv_bfloat16, true>;
  return f16 ? junction_kernel<half, false> : junction_kernel<nv_bfloat16, false>;
}

bool is_packed(const NormCall& call) {
  return holds_packs(call.in) && holds_packs(call.branch) && holds_packs(call.out);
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

bool can_round_output(const NormCall& call) {
  return call.in.dtype == DType::kFloat32 && is_packed(call) &&
         call.in.cols <= kMaxStreamThreads * kPackWidth &&
         (call.kind == Norm::Kind::kLayer || !call.bias.data);
}

void prepare_norm(Context& context) {
  for (const bool whole : {false, true}) context.prepare(junction_for(context.dtype(), whole));
  for (const Norm::Kind kind : {Norm::Kind::kRms, Norm::Kind::kLayer}) {
    context.prepare(stream_norm_for(context.dtype(), kind));
  }
  for (const bool float_in : {false, true}) {
    for (const bool packed : {false, true}) {
      context.prepare(kernel_for(context.dtype(), float_in, packed));
    }
  }
}

void run_norm(const Context& context, const NormCall& call) {
  if (can_round_output(call)) {
    const dim3 block(round_up(call.in.cols / kPackWidth, kWarpSize));
    return context.launch(stream_norm_for(context.dtype(), call.kind),
                          {.grid = dim3(call.in.rows), .block = block}, call);
  }
  const bool packed = is_packed(call);
  context.launch(kernel_for(context.dtype(), call.in.dtype == DType::kFloat32, packed),
                 shape_for(call.in.rows, packed ? call.in.cols / kWide : call.in.cols), call);
}

bool can_run_junction(const JunctionCall& call) {
  const auto is_packed = [](const JunctionNorm& norm) { return holds_packs(norm.rows); };
  return call.stream.cols <= kMaxStreamThreads * kPackWidth && holds_packs(call.stream) &&
         is_packed(call.branch) && is_packed(call.beside) &&
         std::all_of(call.reads, call.reads + JunctionCall::kReads, is_packed);
}

void run_junction(const Context& context, const JunctionCall& call) {
  const bool whole = call.beside.rows.data || call.reads[1].rows.data || call.reads[2].rows.data;
  const dim3 block(round_up(call.stream.cols / kPackWidth, kWarpSize));
  context.launch(junction_for(context.dtype(), whole),
                 {.grid = dim3(call.stream.rows), .block = block}, call);
}

}  // namespace foveal::cuda
