#include <algorithm>
#include <utility>
#include <vector>

#include "backends/cuda/gemm/choose.h"
#include "backends/cuda/kernels/rows.h"
#include "backends/cuda/moe/routing.h"
#include "backends/cuda/op_factory.h"
#include "base/error.h"

namespace foveal::cuda {
namespace {

/// The most tokens in one pass through the layer, which bounds the scratch memory.
constexpr int kPassTokens = 8192;

constexpr int kRouterRows = 16;  // The router is padded to a multiple.

/// Deals out consecutive aligned pieces of a region.
class Carver {
 public:
  size_t take(size_t bytes) { return std::exchange(end_, end_ + round_up(bytes, size_t{256})); }
  size_t end() const { return end_; }

 private:
  size_t end_ = 0;
};

/// Where the values of one pass lie in the scratch memory.
struct PassOffsets {
  size_t logits;
  size_t weights;
  size_t rows;
  size_t tiles;
  size_t inputs;
  size_t hidden;
  size_t results;
  size_t end;
};

std::vector<const Experts::Expert*> all_experts(const Experts::Spec& spec) {
  std::vector<const Experts::Expert*> experts;
  experts.reserve(spec.routed.size() + 1);
  for (const Experts::Expert& expert : spec.routed) experts.push_back(&expert);
  if (!spec.shared_gate.empty()) experts.push_back(&spec.shared);
  return experts;
}

void check_supported(const Experts::Spec& spec) {
  FOVEAL_CHECK(spec.active > 0 && spec.active <= spec.router.rows());
  FOVEAL_CHECK(spec.router.rows() == std::ssize(spec.routed));
  if (spec.router.rows() > kMaxRoutedExperts || spec.active > kMaxActiveExperts) {
    throw LoadError(
        "a layer chooses {} of {} experts, and the CUDA kernels choose at most {} of {}; use "
        "--device cpu",
        spec.active, spec.routed.size(), kMaxActiveExperts, kMaxRoutedExperts);
  }
  const Weight& first = spec.routed.front().down;
  for (const Experts::Expert* expert : all_experts(spec)) {
    const auto& [gate_and_up, down] = *expert;
    FOVEAL_CHECK(down.rows() == spec.router.cols() && gate_and_up.cols() == down.rows());
    FOVEAL_CHECK(gate_and_up.rows() == 2 * down.cols() && gate_and_up.is_fp8() == down.is_fp8());
    if (down.cols() != first.cols() || down.is_fp8() != first.is_fp8()) {
      throw LoadError(
          "a layer has experts {} and {} wide, or only some of them FP8, and the CUDA kernels need "
          "them all alike, the shared one too; use --device cpu",
          first.cols(), down.cols());
    }
  }
}

/// The shared expert's gate is one more row of the router. Rows of zeros pad it, since a GEMM of
/// an odd width is several times slower.
Linear::Spec router_of(const Experts::Spec& spec) {
  std::vector<Weight> rows{spec.router};
  if (!spec.shared_gate.empty()) rows.push_back(spec.shared_gate);
  const int64_t count = spec.router.rows() + spec.shared_gate.rows();
  if (const int64_t odd = count % kRouterRows; odd > 0) {
    rows.emplace_back(RandomValues{}, kRouterRows - odd, spec.router.cols());
  }
  return {.weight = Weight::stacked(rows), .max_rows = std::min(spec.max_rows, kPassTokens)};
}

/// Each expert's gate and up rows. Where they need padding, they are loaded as two weights,
/// unless they have 4 bits, which the loader interleaves.
std::vector<Weight> gates_and_ups_of(const Experts::Spec& spec) {
  std::vector<Weight> weights;
  for (const Experts::Expert* expert : all_experts(spec)) {
    const int64_t width = expert->down.cols();
    if (width % kScaleBlock == 0 || expert->down.format().four_bits()) {
      weights.push_back(expert->gate_and_up);
    } else {
      weights.push_back(expert->gate_and_up.row_range(0, width));
      weights.push_back(expert->gate_and_up.row_range(width, width));
    }
  }
  return weights;
}

std::vector<Weight> downs_of(const Experts::Spec& spec) {
  std::vector<Weight> weights;
  for (const Experts::Expert* expert : all_experts(spec)) weights.push_back(expert->down);
  return weights;
}

class CudaExperts final : public Experts {
 public:
  CudaExperts(const Resources& resources, const Spec& spec)
      : context_(resources.context),
        rounded_(resources.rounded),
        router_(make(resources, router_of(spec))),
        gates_and_ups_(resources.loader.load_stack(gates_and_ups_of(spec), true)),
        downs_(resources.loader.load_stack(downs_of(spec))),
        counters_(resources.context.allocate(kRoutingCounters * sizeof(int))),
        channels_(static_cast<int>(spec.router.cols())),
        routed_(static_cast<int>(spec.routed.size())),
        active_(spec.active),
        shared_(spec.shared_gate.empty() ? 0 : 1),
        renormalize_(spec.renormalize),
        router_scale_(spec.router_scale),
        activation_(spec.activation),
        max_rows_(spec.max_rows) {
    Context& context = resources.context;
    context.reserve_scratch(offsets(std::min(max_rows_, kPassTokens)).end);
    context.fill(counters_.get(), 0, kRoutingCounters * sizeof(int));
    if (!spec.expert_scales.empty()) {
      const std::vector<float> scales = spec.expert_scales.to_floats(context.dtype());
      expert_scales_ = context.upload_constant(scales.data(), scales.size() * sizeof(float));
    }
    prepare_routing(context);
    if (!downs_.view.fp8_activations) {
      prepare_grouped_gemms(context, downs_.view);
      return;
    }
    FOVEAL_CHECK(context.hopper());
    resources.rounded.expect(max_rows_, channels_);
    prepare_w8a8(context);
  }

  void route_and_run(Matrix routed_by, Matrix in, Matrix out) const override {
    if (in.rows == 0) return;
    FOVEAL_CHECK(in.rows == out.rows && in.rows <= max_rows_);
    FOVEAL_CHECK(in.cols == channels_ && out.cols == channels_);
    FOVEAL_CHECK(in.dtype == context_.dtype() && out.dtype == in.dtype);
    if (in.rows <= kPassTokens) return run_pass(routed_by, in, out);
    for (int first = 0; first < in.rows; first += kPassTokens) {
      const int tokens = std::min(kPassTokens, in.rows - first);
      run_pass(routed_by.row_range(first, tokens), in.row_range(first, tokens),
               out.row_range(first, tokens));
    }
  }

 private:
  int choices() const { return active_ + shared_; }
  int padded_channels() const { return gates_and_ups_.view.cols; }
  int padded_width() const { return downs_.view.cols; }
  int logits_stride() const { return round_up(routed_ + shared_, kRouterRows); }

  /// An upper bound on the row tiles: a group's tiles are all full but one, which has a row at
  /// least.
  int most_tiles(int tokens, int tile_rows) const {
    const int rows = tokens * choices();
    const int groups = std::min(routed_, tokens * active_) + shared_;
    return groups + (rows - groups) / tile_rows;
  }

  PassOffsets offsets(int tokens) const {
    const size_t rows = size_t{1} * tokens * choices();
    const size_t element = size_of(context_.dtype());
    Carver scratch;
    return {.logits = scratch.take(sizeof(float) * tokens * logits_stride()),
            .weights = scratch.take(sizeof(float) * rows),
            .rows = scratch.take(sizeof(int) * tokens * (routed_ + shared_)),
            .tiles = scratch.take(sizeof(RowTile) * most_tiles(tokens, kSkinnyTileRows)),
            .inputs = scratch.take(element * tokens * padded_channels()),
            .hidden = scratch.take(element * rows * padded_width()),
            .results = scratch.take(element * rows * padded_channels()),
            .end = scratch.end()};
  }

  template <class T>
  T* scratch_at(size_t offset) const {
    return reinterpret_cast<T*>(context_.scratch() + offset);
  }

  Matrix activations_at(size_t offset, int rows, int cols) const {
    return {context_.scratch() + offset, context_.dtype(), rows, cols, cols};
  }

  /// `in`, or a copy that is aligned and as wide as the padded weights.
  Matrix fit_for_gemms(Matrix in, const PassOffsets& at) const {
    if (suits_grouped_gemm(in)) return in;
    const Matrix copy = activations_at(at.inputs, in.rows, padded_channels());
    context_.fill(copy.data, 0, size_of(copy.dtype) * copy.rows * copy.cols);
    run_row_op(context_, CopyRows{.from = in, .to = copy.col_range(0, in.cols), .count = in.rows});
    return copy;
  }

  RouterLogits run_router(Matrix in, const PassOffsets& at) const {
    const Matrix values{scratch_at<float>(at.logits), DType::kFloat32, in.rows, logits_stride(),
                        logits_stride()};
    router_->run(in, values);
    return {values.col_range(0, routed_ + shared_),
            routed_,
            active_,
            renormalize_,
            router_scale_,
            reinterpret_cast<const float*>(expert_scales_.get())};
  }

  Routing route(const RouterLogits& logits, int tile_rows, const PassOffsets& at) const {
    const Routing routing{.logits = logits,
                          .tile_rows = tile_rows,
                          .tile_count = most_tiles(logits.tokens(), tile_rows),
                          .counters = reinterpret_cast<int*>(counters_.get()),
                          .weights = scratch_at<float>(at.weights),
                          .rows = scratch_at<int>(at.rows),
                          .tiles = scratch_at<RowTile>(at.tiles)};
    run_routing(context_, routing);
    return routing;
  }

  void run_pass(Matrix routed_by, Matrix in, Matrix out) const {
    const PassOffsets at = offsets(in.rows);
    const Matrix inputs = fit_for_gemms(in, at);
    const Matrix hidden = activations_at(at.hidden, in.rows * choices(), padded_width());
    const RouterLogits logits =
        run_router((routed_by.data == in.data ? inputs : routed_by).col_range(0, channels_), at);
    const GemvMoe moe{logits, gates_and_ups_.view, downs_.view, activation_, inputs, hidden, out};
    const GemmKernel kernel = choose_for_moe(context_, moe);
    if (kernel == GemmKernel::kGemvSm90) return run_gemv_moe(context_, moe);

    const RoundedRows rounded_in = kernel == GemmKernel::kW8a8 ? rounded_.of(in) : RoundedRows();
    const Matrix results = activations_at(at.results, hidden.rows, padded_channels());
    int tile_rows = kernel == GemmKernel::kGroupedSkinny ? kSkinnyTileRows : kLargeTileRows;
    if (kernel == GemmKernel::kFourBit) tile_rows = choose_four_bit_tile_rows(context_, logits);
    const Routing routing = route(logits, tile_rows, at);
    const GroupedGemm up{
        .weights = gates_and_ups_.view,
        .epilogue = {.activation = activation_, .gated = true},
        .grouping = {routing.tiles, routing.tile_count, routing.rows, true, in.rows, tile_rows},
        .in = inputs,
        .fan_out = choices(),
        .out = hidden};
    GroupedGemm down{.weights = downs_.view, .grouping = up.grouping, .in = hidden, .out = results};
    down.grouping.fresh = false;
    if (kernel == GemmKernel::kW8a8) {
      const RoundedRows rounded_hidden(hidden.data, hidden);
      run_w8a8(context_, choose_w8a8_tile(context_, up), {up, rounded_in, rounded_hidden});
      run_w8a8(context_, choose_w8a8_tile(context_, down), {down, rounded_hidden});
    } else {
      run_gemm(context_, kernel, up);
      run_gemm(context_, kernel, down);
    }
    run_moe_combine(context_, {results, routing.weights, choices(), out});
  }

  const Context& context_;
  const RoundedInput& rounded_;
  std::unique_ptr<Linear> router_;
  DeviceStack gates_and_ups_;
  DeviceStack downs_;
  Buffer counters_;
  Buffer expert_scales_;
  int channels_;
  int routed_;
  int active_;
  int shared_;  // Experts: 0 or 1.
  bool renormalize_;
  float router_scale_;
  Activation activation_;
  int max_rows_;
};

}  // namespace

/// Throws LoadError if there are more experts than the kernels take, or they are not all alike.
std::unique_ptr<Experts> make(const Resources& shared, const Experts::Spec& spec) {
  check_supported(spec);
  return std::make_unique<CudaExperts>(shared, spec);
}

}  // namespace foveal::cuda
