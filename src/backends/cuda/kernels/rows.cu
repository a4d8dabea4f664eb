// The elementwise kernel of every op in rows.h, on row-major matrices of any type and alignment. An
// op overloads `value_of`, which computes an element, and `target_row`, which says where it goes. A
// block makes 1,024 columns of one row, and a thread four, a block's width apart.

#include "backends/cuda/kernels/elements.cuh"
#include "backends/cuda/kernels/rows.h"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace foveal::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kPerThread = 4;

template <class Op>
__device__ int target_row(const Op&, int row) {
  return row;
}

__device__ int target_row(const CopyRows& op, int row) {
  return op.to_rows ? op.to_rows[row] : row;
}

__device__ float value_of(const CopyRows& op, int row, int col) {
  const float value = load(op.from, op.from_rows ? op.from_rows[row] : row, col);
  return op.add ? load(op.to, target_row(op, row), col) + value : value;
}

__device__ float value_of(const BlendRows& op, int row, int col) {
  const int64_t first = int64_t{row} * op.taps;
  float sum = 0;
  for (int64_t tap = first; tap < first + op.taps; ++tap) {
    sum += op.weights[tap] * load(op.from, op.rows[tap], col);
  }
  return load(op.to, row, col) + sum;
}

__device__ float value_of(const GateRows& op, int row, int col) {
  const float x = load(op.gates, row, col);
  const bool sigmoid = op.gate == GateRows::Gate::kSigmoid;
  return load(op.to, row, col) * (sigmoid ? 1 / (1 + expf(-x)) : erfcf(-0.70710678f * x) / 2);
}

/// Takes the fastest-changing coordinate off an index.
__device__ unsigned take(unsigned& index, unsigned extent) {
  const unsigned coordinate = index % extent;
  index /= extent;
  return coordinate;
}

__device__ float value_of(const CutPatches& op, unsigned row, unsigned col) {
  const int block_size = op.patch_size * op.merge_size;
  int x = take(col, op.patch_size);
  int y = take(col, op.patch_size);
  const int time = take(col, op.temporal_size);
  const int channel = col;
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

template <class Op>
__global__ void __launch_bounds__(kThreads) row_kernel(const __grid_constant__ Op op) {
  let_next_start();
  wait_for_inputs();
  const int row = blockIdx.x;
  const int first = blockIdx.y * kThreads * kPerThread + threadIdx.x;
  float values[kPerThread];
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    values[i] = value_of(op, row, min(first + i * kThreads, op.to.cols - 1));
  }
  const int target = target_row(op, row);
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    if (first + i * kThreads < op.to.cols) store(op.to, target, first + i * kThreads, values[i]);
  }
}

template <class Op>
void launch(const Context& context, const Op& op, int rows) {
  const dim3 grid(rows, ceil_div(op.to.cols, kThreads * kPerThread));
  context.launch(row_kernel<Op>, {.grid = grid, .block = kThreads}, op);
}

}  // namespace

void prepare_row_ops(Context& context) {
  context.prepare(row_kernel<CopyRows>);
  context.prepare(row_kernel<BlendRows>);
  context.prepare(row_kernel<GateRows>);
  context.prepare(row_kernel<CutPatches>);
  context.prepare(row_kernel<LookUpRows>);
}

void run_row_op(const Context& context, const CopyRows& op) { launch(context, op, op.count); }
void run_row_op(const Context& context, const BlendRows& op) { launch(context, op, op.to.rows); }
void run_row_op(const Context& context, const GateRows& op) { launch(context, op, op.to.rows); }
void run_row_op(const Context& context, const CutPatches& op) { launch(context, op, op.to.rows); }
void run_row_op(const Context& context, const LookUpRows& op) { launch(context, op, op.to.rows); }
void run_row_op(const Context& context, const DrawRows& op) { launch(context, op, op.to.rows); }

}  // namespace foveal::cuda
