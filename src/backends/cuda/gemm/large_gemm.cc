#include "backends/cuda/gemm/large_gemm.h"

#include <algorithm>
#include <utility>

#include "backends/cuda/gemm/gated_sm90.h"
#include "base/error.h"

namespace foveal::cuda {
namespace {

/// An unfused product takes so many rows at a time that a column of its sums has at most this many
/// bytes. That bounds the scratch memory, in which a gated product keeps them.
constexpr size_t kPassColumnBytes = 8192;

constexpr int kWarmUpRows[] = {48, 96, 192, 384, 1024, 2048, 4096};
constexpr int kMaxWarmUpOutputs = 1 << 25;

bool is_fusable(const LinearLayer& layer, const Matrix& out) {
  return !layer.gated &&
         (layer.activation == Activation::kNone || layer.activation == Activation::kGeluTanh) &&
         (!layer.bias.memory || layer.bias.matrix.dtype == out.dtype);
}

}  // namespace

void LargeGemm::expect(const LinearLayer& layer) {
  const Matrix& weight = layer.weight.matrix;
  if (layer.gated) {
    const size_t column_bytes = std::min(layer.max_rows * sizeof(float), kPassColumnBytes);
    context_.reserve_scratch(column_bytes * weight.rows);
  }
  if (kinds_.emplace(weight.rows, weight.cols, bool{layer.bias.memory}, layer.activation).second) {
    cold_.push_back(layer);
  }
}

void LargeGemm::warm_up() {
  if (!cublas_ && !cold_.empty()) cublas_.emplace(context_);
  for (const LinearLayer& layer : std::exchange(cold_, {})) warm_up(layer);
}

void LargeGemm::warm_up(const LinearLayer& layer) {
  const DType dtype = context_.dtype();
  const int inputs = layer.weight.matrix.cols;
  const int outputs = layer.outputs();
  const int most_rows = std::min(
      {layer.max_rows, kMaxWarmUpOutputs / outputs, *std::ranges::max_element(kWarmUpRows)});
  const size_t in_bytes = size_of(dtype) * most_rows * inputs;
  const Buffer in = context_.allocate(in_bytes);
  const Buffer out = context_.allocate(size_of(dtype) * most_rows * outputs);
  context_.fill(in.get(), 0, in_bytes);
  for (const int wanted : kWarmUpRows) {
    const int rows = std::min(wanted, most_rows);
    run(layer, {in.get(), dtype, rows, inputs, inputs}, {out.get(), dtype, rows, outputs, outputs});
  }
  context_.synchronize();
}

void LargeGemm::run(const LinearLayer& layer, Matrix in, Matrix out) {
  FOVEAL_CHECK(cublas_.has_value());
  if (in.rows == 0) return;
  if (try_gated_gemm(context_, layer.weight.matrix, layer.epilogue(), in, out)) return;
  const Gemm fused{layer.weight.matrix, in, out, layer.bias.matrix.data,
                   layer.activation == Activation::kGeluTanh};
  if (is_fusable(layer, out) && cublas_->try_run(fused)) return;
  const auto pass_rows = static_cast<int>(kPassColumnBytes / size_of(out.dtype));
  for (int first = 0; first < in.rows; first += pass_rows) {
    const int rows = std::min(pass_rows, in.rows - first);
    run_unfused(layer, in.row_range(first, rows), out.row_range(first, rows));
  }
}

void LargeGemm::run_unfused(const LinearLayer& layer, Matrix in, Matrix out) {
  const Matrix& weight = layer.weight.matrix;
  const Matrix sums =
      layer.gated ? Matrix{context_.scratch(), out.dtype, in.rows, weight.rows, weight.rows} : out;
  if (!cublas_->try_run({weight, in, sums})) {
    throw DeviceError("cuBLASLt has no kernel for {} rows times a {}x{} weight on the {}", in.rows,
                      weight.rows, weight.cols, context_.properties().name);
  }
  apply_epilogue(context_, layer.epilogue(), sums, out);
}

}  // namespace foveal::cuda
