#include "backends/cuda/experts/fp8_linear.h"

#include "backends/cuda/experts/product.h"
#include "backends/cuda/experts/weights.h"
#include "base/error.h"

namespace foveal::cuda {
namespace {

constexpr int kMaxStreamedRows = 64;

/// The pipelined kernel has one block for 128 rows of the weight, so it needs a tall one. Then it
/// is the fastest between these counts of tokens.
constexpr int kMinPipelinedWeightRows = 16384;
constexpr int kMinPipelinedRows = 17;
constexpr int kMaxPipelinedRows = kPipelinedTileRows;

bool is_best_pipelined(const GroupedProduct& product) {
  return product.in.rows >= kMinPipelinedRows && product.in.rows <= kMaxPipelinedRows &&
         product.weight_rows() >= kMinPipelinedWeightRows && suits_pipelined_product(product);
}

class Fp8Linear final : public Linear {
 public:
  Fp8Linear(Context& context, WeightLoader& loader, LargeProduct& large, const Spec& spec)
      : context_(context),
        large_(large),
        codes_(loader.load_stack({&spec.weight, 1})),
        layer_{loader.shared_room(spec.weight), loader.load(spec.bias), spec.activation, spec.gated,
               spec.max_rows} {
    Matrix& bias = layer_.bias.matrix;
    if (bias.data) bias = bias.joined_rows(bias.rows);
    large.expect(layer_);
    prepare_streamed_product(context);
    prepare_pipelined_product(context);
    prepare_dequantize(context);
  }

  void run(Matrix in, Matrix out) const override {
    if (in.rows == 0) return;
    FOVEAL_CHECK(in.rows == out.rows && in.rows <= layer_.max_rows);
    FOVEAL_CHECK(in.cols == codes_.view.cols && out.cols == layer_.outputs());
    FOVEAL_CHECK(in.dtype == context_.dtype());
    if (suits_grouped_product(in)) {
      const GroupedProduct product{
          .weights = codes_.view, .epilogue = layer_.epilogue(), .in = in, .out = out};
      if (is_best_pipelined(product)) return run_pipelined_product(context_, product);
      if (in.rows <= kMaxStreamedRows) return run_streamed_product(context_, product);
    }
    dequantize(context_, codes_.view, layer_.weight.matrix);
    large_.run(layer_, in, out);
  }

 private:
  const Context& context_;
  LargeProduct& large_;
  DeviceStack codes_;
  LinearLayer layer_;
};

}  // namespace

std::unique_ptr<Linear> make_fp8_linear(Context& context, WeightLoader& loader, LargeProduct& large,
                                        const Linear::Spec& spec) {
  return std::make_unique<Fp8Linear>(context, loader, large, spec);
}

}  // namespace foveal::cuda
