#include "backends/cuda/gemm/linear.h"

#include "backends/cuda/gemm/choose.h"
#include "backends/cuda/gemm/weights.h"
#include "base/error.h"

namespace foveal::cuda {

CudaLinear::CudaLinear(const Resources& shared, const Spec& spec)
    : shared_(shared),
      layer_{{}, shared.loader.load(spec.bias), spec.activation, spec.gated, spec.max_rows} {
  const Weight& weight = spec.weight;
  Matrix& bias = layer_.bias.matrix;
  if (bias.data) bias = bias.joined_rows(bias.rows);
  if (weight.format().quantized()) quantized_ = shared.loader.load_stack({&weight, 1}, spec.gated);

  layer_.weight.matrix = {.rows = static_cast<int>(weight.rows()),
                          .cols = static_cast<int>(weight.cols())};
  if (weight.format().four_bits() &&
      !may_dequantize_four_bit(shared.context, weight.rows(), weight.cols(), spec.gated)) {
    prepare_grouped_gemms(shared.context, quantized_.view);
    return;
  }
  if (weight.format().fp8_activations) {
    FOVEAL_CHECK(shared.context.hopper());
    shared.rounded.expect(spec.max_rows, layer_.weight.matrix.cols);
    prepare_w8a8(shared.context);
    return;
  }
  layer_.weight =
      quantized_.memory ? shared.loader.dequantize_buffer(weight) : shared.loader.load(weight);
  shared.cublas.expect(layer_);
  if (!quantized_.memory) return;
  prepare_grouped_gemms(shared.context, quantized_.view);
  prepare_dequantize(shared.context, quantized_.view);
}

const DeviceWeight& CudaLinear::weight() const {
  FOVEAL_CHECK(!quantized_.memory);
  return layer_.weight;
}

GroupedGemm CudaLinear::gemm_for(Matrix in, Matrix out) const {
  FOVEAL_CHECK(in.rows == out.rows && in.rows <= layer_.max_rows);
  FOVEAL_CHECK(in.cols == layer_.weight.matrix.cols && out.cols == layer_.outputs());
  FOVEAL_CHECK(in.dtype == shared_.context.dtype());
  GroupedGemm gemm = layer_.gemm(in, out);
  if (quantized_.memory) gemm.weights = quantized_.view;
  return gemm;
}

void CudaLinear::run(Matrix in, Matrix out) const {
  if (in.rows == 0) return;
  const Context& context = shared_.context;
  GroupedGemm gemm = gemm_for(in, out);
  const GemmKernel kernel = choose_for_linear(context, gemm);
  if (kernel == GemmKernel::kW8a8) {
    return run_w8a8(context, choose_w8a8_tile(context, gemm), {gemm, shared_.rounded.of(in)});
  }
  if (quantized_.memory && (kernel == GemmKernel::kGatedSm90 || kernel == GemmKernel::kCublasLt)) {
    dequantize(context, quantized_.view, layer_.weight.matrix);
    gemm = layer_.gemm(in, out);
  }
  kernel == GemmKernel::kCublasLt ? shared_.cublas.run(gemm) : run_gemm(context, kernel, gemm);
}

// Between two W8A8 GEMMs, the first writes FP8 where `inner` would hold twice as many bytes.
void CudaLinear::run_through(const Linear& next, Matrix in, Matrix inner, Matrix out) const {
  const Context& context = shared_.context;
  const auto& second = dynamic_cast<const CudaLinear&>(next);
  if (in.rows == 0) return;
  const GroupedGemm gemm = gemm_for(in, inner);
  const bool both = choose_for_linear(context, gemm) == GemmKernel::kW8a8 &&
                    choose_for_linear(context, second.gemm_for(inner, out)) == GemmKernel::kW8a8;
  if (!both || inner.stride != inner.cols) return Linear::run_through(next, in, inner, out);

  const W8a8Tiling tiling = choose_w8a8_tile(context, gemm, true);
  if (can_round_output(tiling, gemm)) inner.rounded = inner.data;
  run_w8a8(context, tiling, {gemm, shared_.rounded.of(in), {inner.rounded, inner}});
  second.run(inner, out);
}

std::unique_ptr<Linear> make(const Resources& shared, const Linear::Spec& spec) {
  FOVEAL_CHECK(spec.weight.rows() > 0 && spec.weight.cols() > 0);
  FOVEAL_CHECK(!spec.gated || spec.weight.rows() % 2 == 0);
  FOVEAL_CHECK(spec.bias.empty() || spec.bias.size() == spec.weight.rows());
  return std::make_unique<CudaLinear>(shared, spec);
}

}  // namespace foveal::cuda
