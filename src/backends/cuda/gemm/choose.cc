#include "backends/cuda/gemm/choose.h"

#include "base/error.h"

namespace foveal::cuda {
namespace {

bool prefers_gemv(const Context& context, const GroupedGemm& gemm) {
  if (!context.hopper() || gemm.in.rows != 1 || !suits_grouped_gemm(gemm.in)) return false;
  const GemvFit fit = gemv_fit(context, gemm);
  if (fit != GemvFit::kOversizeTiles) return fit == GemvFit::kFits;
  // Oversize tiles of 16-bit weights lose to the skinny GEMM, unless they are very many.
  return gemm.weights.scales || gemm.weight_rows() >= 16384;
}

/// With more rows, reading them from L2 again for every weight tile makes it slower than cuBLASLt.
bool prefers_skinny(const Matrix& in) {
  return in.rows <= kMaxSkinnyRows && in.cols % kSkinnyStepInputs == 0 && holds_packs(in);
}

/// A weight of few rows, such as a router, gives cuBLASLt too few tiles.
bool prefers_small_tiles(const Context& context, const GroupedGemm& gemm) {
  const int rows = gemm.weight_rows();
  if (rows > 512 || rows % 16 != 0 || gemm.epilogue.gated || !suits_grouped_gemm(gemm.in)) {
    return false;
  }
  return rows / 16 * gemm.tile_count(kSkinnyTileRows) <=
         2 * context.properties().multiProcessorCount;
}

GemmKernel large_tile_kernel(const Context& context) {
  return context.hopper() ? GemmKernel::kGroupedSm90 : GemmKernel::kGroupedSm80;
}

/// Whether an FP8 Linear is best served by `large_tile_kernel`, and has an epilogue that it knows.
bool prefers_large_tiles(const Context& context, const GroupedGemm& gemm) {
  const auto& [bias, activation, gated] = gemm.epilogue;
  if (bias.data || (!gated && activation != Activation::kNone)) return false;
  if (gemm.out.dtype != gemm.in.dtype || !holds_packs(gemm.out)) return false;
  const int rows = gemm.in.rows;
  if (context.hopper()) {
    const bool large = int64_t{gemm.weight_rows()} * gemm.in.cols >= 32 << 20;
    return rows > 32 && rows <= (large ? 2 : 1) * kLargeTileRows;
  }
  // grouped_sm80 has no split-K, so only a tall weight gives it enough blocks.
  return rows > 16 && rows <= kLargeTileRows && gemm.weight_rows() >= 16384;
}

/// The gated kernel saves a pass over the output, but cuBLASLt has tiles of many shapes. So the
/// gated kernel runs only where its tiles keep the SMs busy.
bool prefers_gated(const Context& context, const GroupedGemm& gemm) {
  const auto& [bias, activation, gated] = gemm.epilogue;
  const Matrix& out = gemm.out;
  if (!context.hopper() || !gated || bias.data) return false;
  if (activation != Activation::kSilu && activation != Activation::kGeluTanh) return false;
  if (out.dtype != gemm.in.dtype || !holds_packs(gemm.in) || !holds_packs(out)) return false;
  const int sms = context.properties().multiProcessorCount;
  const GatedTiling tiling = plan_gated_tiles(sms, out);
  if (tiling.cluster == 1) return tiling.half_rows >= 64;
  constexpr double kLeastUse = 0.94;
  const int waves = ceil_div(tiling.tiles_down * tiling.tiles_across, sms / tiling.cluster);
  return 1.0 * out.rows * out.cols >= kLeastUse * waves * sms * kGatedTileTokens * kGatedHalfRows;
}

}  // namespace

GemmKernel choose_for_linear(const Context& context, const GroupedGemm& gemm) {
  if (gemm.weights.four_bit.strips) {
    if (prefers_four_bit(context, gemm)) return GemmKernel::kFourBit;
    return choose_for_many_rows(context, gemm);
  }
  if (prefers_gemv(context, gemm)) return GemmKernel::kGemvSm90;
  if (gemm.weights.fp8_activations) return GemmKernel::kW8a8;
  if (!gemm.weights.scales) {
    if (prefers_skinny(gemm.in)) return GemmKernel::kSkinny;
    if (prefers_small_tiles(context, gemm)) return GemmKernel::kGroupedSkinny;
  } else if (suits_grouped_gemm(gemm.in) && gemm.weight_rows() % kScaleBlock == 0) {
    if (prefers_large_tiles(context, gemm)) return large_tile_kernel(context);
    if (gemm.in.rows <= 64) return GemmKernel::kGroupedSkinny;
  }
  return choose_for_many_rows(context, gemm);
}

GemmKernel choose_for_many_rows(const Context& context, const GroupedGemm& gemm) {
  return prefers_gated(context, gemm) ? GemmKernel::kGatedSm90 : GemmKernel::kCublasLt;
}

GemmKernel choose_for_moe(const Context& context, const GemvMoe& moe) {
  // More tokens share enough experts to be worth sorting by expert.
  const int most_gemv_tokens = moe.downs.fp8_activations ? 4 : 2;
  constexpr int kMaxSkinnyMeanRows = 4;  // For each routed expert.
  const int tokens = moe.in.rows;
  if (moe.downs.four_bit.strips) return GemmKernel::kFourBit;
  if (context.hopper() && tokens <= most_gemv_tokens && gemv_fits_moe(moe)) {
    return GemmKernel::kGemvSm90;
  }
  if (moe.downs.fp8_activations) return GemmKernel::kW8a8;
  const bool few = tokens * moe.logits.active <= kMaxSkinnyMeanRows * moe.logits.routed;
  return few ? GemmKernel::kGroupedSkinny : large_tile_kernel(context);
}

void prepare_grouped_gemms(Context& context, const WeightStack& weights) {
  if (weights.four_bit.strips) {
    prepare_four_bit_skinny(context, weights.four_bit);
    if (context.hopper()) prepare_four_bit_sm90(context, weights.four_bit);
    return;
  }
  (context.hopper() ? prepare_grouped_sm90 : prepare_grouped_sm80)(context);
}

void run_gemm(const Context& context, GemmKernel kernel, const GroupedGemm& gemm) {
  if (kernel == GemmKernel::kGemvSm90) return run_gemv(context, gemm);
  if (kernel == GemmKernel::kSkinny) return run_skinny_gemm(context, gemm);
  if (kernel == GemmKernel::kGroupedSkinny) return run_grouped_skinny(context, gemm);
  if (kernel == GemmKernel::kGroupedSm80) return run_grouped_sm80(context, gemm);
  if (kernel == GemmKernel::kGroupedSm90) return run_grouped_sm90(context, gemm);
  if (kernel == GemmKernel::kFourBit) {
    const FourBitTiling tiling = choose_four_bit_tile(context, gemm);
    return (tiling.wgmma ? run_four_bit_sm90 : run_four_bit_skinny)(context, gemm, tiling);
  }
  FOVEAL_CHECK(kernel == GemmKernel::kGatedSm90);
  run_gated_gemm(context, gemm);
}

}  // namespace foveal::cuda
