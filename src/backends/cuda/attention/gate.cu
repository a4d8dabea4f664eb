// Gates the output of a flash kernel in place, and rounds it for the next GEMM if that is wanted.

#include "backends/cuda/attention/epilogue.cuh"
#include "backends/cuda/gemm/rounded_rows.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace foveal::cuda {
namespace {

template <class T>
__global__ void __launch_bounds__(kGateThreads) gate(const __grid_constant__ GateParams p) {
  const int row = p.first_row + blockIdx.x;
  const int col = (blockIdx.y * kGateThreads + threadIdx.x) * kChunkChannels;
  const bool present = col < p.cols;
  const auto chunk_of = [&](const HeadRows& rows) -> uint4& {
    return *reinterpret_cast<uint4*>(rows.data + row * rows.stride + col);
  };
  let_next_start();
  wait_for_inputs();
  const uint4 values = present ? chunk_of(p.out) : uint4{};
  const uint4 gates = present ? chunk_of(p.epilogue.gates) : uint4{};
  const uint32_t words[] = {gated<T>(values.x, gates.x), gated<T>(values.y, gates.y),
                            gated<T>(values.z, gates.z), gated<T>(values.w, gates.w)};
  if (present) chunk_of(p.out) = {words[0], words[1], words[2], words[3]};
  if (p.epilogue.rounded.values == nullptr) return;
  write_rounded<kChunkChannels>(p.epilogue.rounded, row, col, Unpacked<T>{words}, present);
}

}  // namespace

AttentionKernel<GateParams> gate_kernel(DType dtype) {
  return {dtype == DType::kFloat16 ? gate<__half> : gate<__nv_bfloat16>, kGateThreads};
}

}  // namespace foveal::cuda
