#include "backends/cuda/gemm/fp8_linear.h"

#include "backends/cuda/gemm/gemv_sm90.h"
#include "backends/cuda/gemm/grouped.h"
#include "backends/cuda/gemm/weights.h"
#include "base/error.h"

namespace foveal::cuda {
namespace {

constexpr int kMaxStreamedRows = 64;

bool is_best_pipelined(const Context& context, const GroupedGemm& gemm) {
  if (!suits_grouped_sm80(gemm)) return false;
  const int rows = gemm.in.rows;
  if (context.hopper()) {
    const bool large = int64_t{gemm.weight_rows()} * gemm.in.cols >= 32 << 20;
    return rows > 32 && rows <= (large ? 2 : 1) * kPipelinedTileRows;
  }
  // Other cards have one block for 128 rows of the weight, so they need a tall one.
  return rows > 16 && rows <= kPipelinedTileRows && gemm.weight_rows() >= 16384;
}

class Fp8Linear final : public Linear {
 public:
  Fp8Linear(Context& context, WeightLoader& loader, LargeGemm& large, const Spec& spec)
      : context_(context),
        large_(large),
        codes_(loader.load_stack({&spec.weight, 1})),
        layer_{loader.shared_room(spec.weight), loader.load(spec.bias), spec.activation, spec.gated,
               spec.max_rows} {
    Matrix& bias = layer_.bias.matrix;
    if (bias.data) bias = bias.joined_rows(bias.rows);
    large.expect(layer_);
    prepare_grouped_skinny(context);
    prepare_grouped_sm80(context);
    prepare_dequantize(context);
  }

  void run(Matrix in, Matrix out) const override {
    if (in.rows == 0) return;
    FOVEAL_CHECK(in.rows == out.rows && in.rows <= layer_.max_rows);
    FOVEAL_CHECK(in.cols == codes_.view.cols && out.cols == layer_.outputs());
    FOVEAL_CHECK(in.dtype == context_.dtype());
    if (suits_grouped_gemm(in)) {
      const GroupedGemm gemm{
          .weights = codes_.view, .epilogue = layer_.epilogue(), .in = in, .out = out};
      if (suits_gemv(context_, gemm)) return run_gemv(context_, gemm);
      if (is_best_pipelined(context_, gemm)) return run_grouped_sm80(context_, gemm);
      if (in.rows <= kMaxStreamedRows) return run_grouped_skinny(context_, gemm);
    }
    dequantize(context_, codes_.view, layer_.weight.matrix);
    large_.run(layer_, in, out);
  }

 private:
  const Context& context_;
  LargeGemm& large_;
  DeviceStack codes_;
  LinearLayer layer_;
};

}  // namespace

std::unique_ptr<Linear> make_fp8_linear(Context& context, WeightLoader& loader, LargeGemm& large,
                                        const Linear::Spec& spec) {
  return std::make_unique<Fp8Linear>(context, loader, large, spec);
}

}  // namespace foveal::cuda
