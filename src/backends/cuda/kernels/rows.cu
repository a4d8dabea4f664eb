// The elementwise kernel of every op in rows.h, on row-major matrices of any type and alignment. An
// op overloads `values_of`, which computes kWidth neighbouring elements, and `target_row`, which
// says where they go. A block makes part of one row: a pack for each thread where the op's rows are
// aligned, and otherwise four single elements, a block's width apart.

#include <algorithm>

#include "backends/cuda/kernels/elements.cuh"
#include "backends/cuda/kernels/reduce.cuh"
#include "backends/cuda/kernels/rows.h"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace foveal::cuda {
namespace {

constexpr int kThreads = 256;

template <int kWidth>
constexpr int kPerThread = kWidth == 1 ? 4 : 1;

template <int kWidth>
using Floats = Pack<float, kWidth>;

template <int kWidth>
__device__ Floats<kWidth> load_floats(const Matrix& matrix, int64_t row, int col) {
  const auto widened = [](auto pack) { return Floats<kWidth>::of([&](int i) { return pack[i]; }); };
  if (matrix.dtype == DType::kFloat32) return packs_of<float, kWidth>(matrix, row)[col / kWidth];
  if (matrix.dtype == DType::kFloat16)
    return widened(packs_of<half, kWidth>(matrix, row)[col / kWidth]);
  return widened(packs_of<nv_bfloat16, kWidth>(matrix, row)[col / kWidth]);
}

template <int kWidth>
__device__ void store_floats(const Matrix& matrix, int64_t row, int col,
                             const Floats<kWidth>& values) {
  const auto store_as = [&]<class T>(T) {
    packs_of<T, kWidth>(matrix, row)[col / kWidth] =
        Pack<T, kWidth>::of([&](int i) { return values[i]; });
  };
  if (matrix.dtype == DType::kFloat32) return store_as(float{});
  matrix.dtype == DType::kFloat16 ? store_as(half{}) : store_as(nv_bfloat16{});
}

template <class Op>
__device__ int target_row(const Op&, int row) {
  return row;
}

__device__ int target_row(const CopyRows& op, int row) {
  return op.to_rows ? op.to_rows[row] : row;
}

template <int kWidth>
__device__ Floats<kWidth> values_of(const CopyRows& op, int row, int col) {
  const auto values = load_floats<kWidth>(op.from, op.from_rows ? op.from_rows[row] : row, col);
  if (!op.add) return values;
  const auto old = load_floats<kWidth>(op.to, target_row(op, row), col);
  return Floats<kWidth>::of([&](int i) { return old[i] + values[i]; });
}

template <int kWidth>
__device__ Floats<kWidth> values_of(const BlendRows& op, int row, int col) {
  const auto old = load_floats<kWidth>(op.to, row, col);
  const int64_t first = int64_t{row} * op.taps;
  float sums[kWidth] = {};
#pragma unroll 4
  for (int64_t tap = first; tap < first + op.taps; ++tap) {
    const auto values = load_floats<kWidth>(op.from, op.rows[tap], col);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) sums[i] += op.weights[tap] * values[i];
  }
  return Floats<kWidth>::of([&](int i) { return old[i] + sums[i]; });
}

template <int kWidth>
__device__ Floats<kWidth> values_of(const GateRows& op, int row, int col) {
  const auto x = load_floats<kWidth>(op.gates, row, col);
  const auto old = load_floats<kWidth>(op.to, row, col);
  if (op.gate == GateRows::Gate::kSigmoid) {
    return Floats<kWidth>::of([&](int i) { return old[i] / (1 + expf(-x[i])); });
  }
  if (op.gate == GateRows::Gate::kGeluTanh) {
    return Floats<kWidth>::of([&](int i) {
      return old[i] * x[i] / (1 + expf(-1.5957691f * (x[i] + 0.044715f * x[i] * x[i] * x[i])));
    });
  }
  if (op.gate == GateRows::Gate::kIdentity) {
    return Floats<kWidth>::of([&](int i) { return old[i] * x[i]; });
  }
  return Floats<kWidth>::of([&](int i) { return old[i] * erfcf(-0.70710678f * x[i]) / 2; });
}

template <int kWidth>
__device__ Floats<kWidth> values_of(const ScaleRows& op, int row, int col) {
  const auto x = load_floats<kWidth>(op.from, row, col);
  const float inverse_cap = 1 / op.soft_cap;
  return Floats<kWidth>::of([&](int i) {
    const float scaled = op.scale * x[i];
    const float clamped = scaled < op.low ? op.low : scaled > op.high ? op.high : scaled;
    return op.soft_cap > 0 ? op.soft_cap * tanhf(clamped * inverse_cap) : clamped;
  });
}

/// Takes the fastest-changing coordinate off an index.
__device__ unsigned take(unsigned& index, unsigned extent) {
  const unsigned coordinate = index % extent;
  index /= extent;
  return coordinate;
}

__device__ float value_of(const CutPatches& op, unsigned row, unsigned col) {
  const int block_size = op.patch_size * op.merge_size;
  const int last_channel = op.channels_last ? take(col, 3) : 0;
  int x = take(col, op.patch_size);
  int y = take(col, op.patch_size);
  const int time = take(col, op.temporal_size);
  const int channel = col + last_channel;
  x += take(row, op.merge_size) * op.patch_size;
  y += take(row, op.merge_size) * op.patch_size;
  x += take(row, op.width / block_size) * block_size;
  y += take(row, op.height / block_size) * block_size;
  const int64_t frame = min(static_cast<int>(row) * op.temporal_size + time, op.frames - 1);
  const float sample = op.pixels[((frame * op.height + y) * op.width + x) * 3 + channel];
  return (sample / 255 - op.mean[channel]) / op.deviation[channel];
}

__device__ float value_of(const LookUpRows& op, int row, int col) {
  const TokenId id = op.ids[row];
  const int64_t entry = int64_t{id < 0 ? op.latest[-1 - id] : id} - op.first_id;
  return entry >= 0 && entry < op.table.rows ? op.scale * load(op.table, entry, col) : 0;
}

__device__ float value_of(const DrawRows& op, int row, int col) {
  return op.values.at(op.first + row * op.stride + col);
}

/// For the ops that compute an element at a time.
template <int kWidth, class Op>
__device__ Floats<kWidth> values_of(const Op& op, int row, int col) {
  return Floats<kWidth>::of([&](int i) { return value_of(op, row, col + i); });
}

template <class Op, int kWidth = 1>
__global__ void __launch_bounds__(kThreads) row_kernel(const __grid_constant__ Op op) {
  let_next_start();
  wait_for_inputs();
  const int row = blockIdx.x;
  const auto col = [](int i) -> int {
    return ((blockIdx.y * kPerThread<kWidth> + i) * blockDim.x + threadIdx.x) * kWidth;
  };
  Floats<kWidth> values[kPerThread<kWidth>];
#pragma unroll
  for (int i = 0; i < kPerThread<kWidth>; ++i) {
    values[i] = values_of<kWidth>(op, row, min(col(i), op.to.cols - kWidth));
  }
  const int target = target_row(op, row);
#pragma unroll
  for (int i = 0; i < kPerThread<kWidth>; ++i) {
    if (col(i) < op.to.cols) store_floats(op.to, target, col(i), values[i]);
  }
}

template <int kWidth = 1, class Op>
void launch(const Context& context, const Op& op, int rows) {
  const int threads = ceil_div(op.to.cols, kWidth * kPerThread<kWidth>);
  const int block = std::clamp(round_up(threads, kWarpSize), kWarpSize, kThreads);
  context.launch(row_kernel<Op, kWidth>,
                 {.grid = dim3(rows, ceil_div(threads, block)), .block = dim3(block)}, op);
}

/// For an op that reads `from` at the columns that it writes.
template <class Op>
void launch(const Context& context, const Op& op, int rows, const Matrix& from) {
  holds_packs(from) && holds_packs(op.to) ? launch<kPackWidth>(context, op, rows)
                                          : launch(context, op, rows);
}

}  // namespace

void prepare_row_ops(Context& context) {
  context.prepare(row_kernel<CopyRows>);
  context.prepare(row_kernel<CopyRows, kPackWidth>);
  context.prepare(row_kernel<BlendRows>);
  context.prepare(row_kernel<BlendRows, kPackWidth>);
  context.prepare(row_kernel<GateRows>);
  context.prepare(row_kernel<GateRows, kPackWidth>);
  context.prepare(row_kernel<ScaleRows>);
  context.prepare(row_kernel<ScaleRows, kPackWidth>);
  context.prepare(row_kernel<CutPatches>);
  context.prepare(row_kernel<LookUpRows>);
}

void run_row_op(const Context& context, const CopyRows& op) {
  launch(context, op, op.count, op.from);
}
void run_row_op(const Context& context, const BlendRows& op) {
  launch(context, op, op.to.rows, op.from);
}
void run_row_op(const Context& context, const GateRows& op) {
  launch(context, op, op.to.rows, op.gates);
}
void run_row_op(const Context& context, const ScaleRows& op) {
  launch(context, op, op.to.rows, op.from);
}
void run_row_op(const Context& context, const CutPatches& op) { launch(context, op, op.to.rows); }
void run_row_op(const Context& context, const LookUpRows& op) { launch(context, op, op.to.rows); }
void run_row_op(const Context& context, const DrawRows& op) { launch(context, op, op.to.rows); }

}  // namespace foveal::cuda
