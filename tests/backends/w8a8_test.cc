// FP8 weights with FP8 activations. The oracle multiplies, in double, the dequantized weight by the
// inputs as `round_activations` rounds them.

#include <algorithm>

#include "tests/backends/weighted_ops.h"

namespace foveal {
namespace {

#define REQUIRE_W8A8() \
  if (!tested().traits().fp8_activations) GTEST_SKIP() << "this back end never rounds activations"

Weight by_row_fp8(uint64_t seed, int rows, int cols) {
  const float scale = kUnitSpread / kLargestE4m3 / std::sqrt(static_cast<float>(cols));
  return Weight::quantized(WeightFormat::row_fp8(),
                           random_weight(seed, rows, cols, 0, kLargestE4m3),
                           {.row_scales = random_weight(seed + 1, rows, 1, scale, scale / 2)});
}

/// Tokens and groups of channels differ in size, so that a scale in the wrong place shows.
Table uneven_inputs(int rows, int cols, DType dtype) {
  Table table = random_table(rows + cols, rows, cols, dtype);
  for (int i = 0; i < rows * cols; ++i) {
    table.values[i] *= std::ldexp(1.0f, -((i / cols + i % cols / kScaleBlock * 2) % 3));
  }
  return table;
}

Table run_once(Backend& backend, const Linear& op, const Table& in, int outputs, DType out_type,
               Layout layout = Layout::kContiguous) {
  const DeviceMatrix from(backend, backend.traits().activation_type, in, layout);
  const DeviceMatrix to(backend, out_type, in.rows, outputs, layout);
  op.run(from.view(), to.view());
  return to.read();
}

template <class Interface>
std::unique_ptr<Interface> make_loaded(Backend& backend, const typename Interface::Spec& spec) {
  auto op = backend.make<Interface>(spec);
  backend.finish_loading();
  return op;
}

/// Hopper's FP8 tensor cores keep about 13 bits of each term of a step's sum.
Tolerance w8a8_tolerance(const Table& want, DType out_type) {
  const double size = root_mean_square(want.values.data(), static_cast<int>(want.values.size()));
  return {.absolute = size * 0x1p-7, .relative = 2 * roundoff(out_type) + 0x1p-9};
}

TEST_P(Ops, W8a8LinearsMatchRoundedInputsAtEveryRowCount) {
  REQUIRE_W8A8();
  constexpr int kMostRows = 300;
  const std::vector<Linear::Spec> specs{
      {.weight = fp8_weight(1, 768, 640)},
      {.weight = fp8_weight(2, 768, 384), .activation = Activation::kSilu, .gated = true},
      {.weight = fp8_weight(3, 384, 256), .activation = Activation::kGeluTanh, .gated = true},
      {.weight = by_row_fp8(4, 200, 576),
       .bias = random_weight(5, 1, 200, 0, 1),
       .activation = Activation::kGeluTanh},
      {.weight = by_row_fp8(6, 2 * 168, 256),
       .bias = random_weight(7, 1, 2 * 168, 0, 1),
       .activation = Activation::kSilu,
       .gated = true},
      {.weight = fp8_weight(9, 128, 12288)},
      {.weight = by_row_fp8(8, 77, 131), .activation = Activation::kGeluExact}};
  for (Linear::Spec spec : specs) {
    spec.max_rows = kMostRows;
    const auto outputs = static_cast<int>(spec.weight.rows() / (spec.gated ? 2 : 1));
    const Table in = uneven_inputs(kMostRows, static_cast<int>(spec.weight.cols()), model_type());
    Table rounded = in;
    for (int row = 0; row < in.rows; ++row) {
      round_activations(rounded.row(row), in.cols, kScaleBlock);
    }
    const Table want = run_once(reference(), *make_loaded<Linear>(reference(), spec), rounded,
                                outputs, DType::kFloat32);

    spec.weight = spec.weight.with_fp8_activations();
    const auto op = make_loaded<Linear>(tested(), spec);
    for (const int rows : {1, 2, 7, 33, 64, 65, 128, 129, 257, kMostRows}) {
      for (const Layout layout : kLayouts) {
        const DType dtype = layout == Layout::kStrided && rows % 2 ? DType::kFloat32 : model_type();
        EXPECT_TRUE(is_close(run_once(tested(), *op, in.row_range(0, rows), outputs, dtype, layout),
                             want.row_range(0, rows), w8a8_tolerance(want, dtype)))
            << fmt::format("{}, {} rows, {}", spec.describe(), rows, layout);
      }
    }
  }
}

// The row counts lead to tiles of every kind, and the largest to several tiles for each block.
TEST_P(Ops, AW8a8RowHasTheSameBitsInAnyBatchOfSeveral) {
  REQUIRE_W8A8();
  constexpr int kMostRows = 2100;
  constexpr int kInputs = 1152;
  const Table in = uneven_inputs(kMostRows, kInputs, model_type());
  for (const bool gated : {false, true}) {
    const int outputs = gated ? 3072 : 6144;
    const auto op = make_loaded<Linear>(
        tested(), {.weight = fp8_weight(1, 6144, kInputs).with_fp8_activations(),
                   .activation = gated ? Activation::kSilu : Activation::kNone,
                   .gated = gated,
                   .max_rows = kMostRows});
    // An unaligned output takes the general kernel.
    const Table want = run_once(tested(), *op, in, outputs, model_type(), Layout::kUnaligned);
    for (const int rows : {2, 40, 100, 200, 256, 380, 512, 1000, kMostRows}) {
      EXPECT_TRUE(is_close(run_once(tested(), *op, in.row_range(0, rows), outputs, model_type()),
                           want.row_range(0, rows), {}))
          << rows << " rows";
    }
  }
}

TEST_P(Ops, RoundingInTheOpBeforeGivesTheSameBits) {
  REQUIRE_W8A8();
  constexpr int kMostRows = 1500;
  constexpr int kChannels = 384;
  constexpr int kWidth = 4096;
  Backend& backend = tested();
  const auto norm = backend.make<Norm>({.weight = random_weight(1, 1, kChannels, 1, 0.5f)});
  const auto gate =
      backend.make<Linear>({.weight = fp8_weight(2, 2 * kWidth, kChannels).with_fp8_activations(),
                            .activation = Activation::kSilu,
                            .gated = true,
                            .max_rows = kMostRows});
  const auto down = make_loaded<Linear>(
      backend,
      {.weight = fp8_weight(3, kChannels, kWidth).with_fp8_activations(), .max_rows = kMostRows});
  for (const int rows : {1, 2, 9, 130, kMostRows}) {
    const DeviceMatrix stream(backend, DType::kFloat32,
                              uneven_inputs(rows, kChannels, model_type()));
    const DeviceMatrix normed(backend, model_type(), rows, kChannels);
    const DeviceMatrix inner(backend, model_type(), rows, kWidth);
    const DeviceMatrix fused(backend, model_type(), rows, kChannels);
    const DeviceMatrix apart(backend, model_type(), rows, kChannels);
    const Matrix rounded = norm->add_and_round(stream.view(), {}, normed.view());
    EXPECT_NE(rounded.rounded, nullptr);
    gate->run_through(*down, rounded, inner.view(), fused.view());
    gate->run(normed.view(), inner.view());
    down->run(inner.view(), apart.view());
    EXPECT_TRUE(is_close(fused.read(), apart.read(), {})) << rows << " rows";
    inner.read();  // Checks its guards.
  }
}

// The tests above hold W8A8 Linears to the oracle, and this one holds experts to those.
TEST_P(Ops, W8a8ExpertsEqualTheirLinears) {
  REQUIRE_W8A8();
  constexpr int kChannels = 384;
  constexpr int kExperts = 5;
  constexpr int kMostRows = 700;
  for (const bool by_row : {false, true}) {
    const int width = by_row ? 200 : 256;
    const auto weight = [&](uint64_t seed, int rows, int cols) {
      return (by_row ? by_row_fp8(seed, rows, cols) : fp8_weight(seed, rows, cols))
          .with_fp8_activations();
    };
    // With one active expert, its routing weight is 1.
    Experts::Spec spec{
        .router = unit_weight(1, kExperts, kChannels), .active = 1, .max_rows = kMostRows};
    const Table in = uneven_inputs(kMostRows, kChannels, model_type());
    const Table logits =
        run_once(reference(),
                 *make_loaded<Linear>(reference(), {.weight = spec.router, .max_rows = kMostRows}),
                 in, kExperts, DType::kFloat32);
    Table want = in;
    for (int i = 0; i < kExperts; ++i) {
      const Experts::Expert& expert = spec.routed.emplace_back(
          weight(10 + 4 * i, 2 * width, kChannels), weight(12 + 4 * i, kChannels, width));
      const auto gate = make_loaded<Linear>(tested(), {.weight = expert.gate_and_up,
                                                       .activation = spec.activation,
                                                       .gated = true,
                                                       .max_rows = kMostRows});
      const auto down =
          make_loaded<Linear>(tested(), {.weight = expert.down, .max_rows = kMostRows});
      const Table out =
          run_once(tested(), *down, run_once(tested(), *gate, in, width, model_type()), kChannels,
                   model_type());
      for (int row = 0; row < kMostRows; ++row) {
        const float* own = logits.row(row);
        if (std::max_element(own, own + kExperts) - own != i) continue;
        std::copy_n(out.row(row), kChannels, want.row(row));
      }
    }
    const auto op = make_loaded<Experts>(tested(), spec);
    // The GEMV adds in another order, so a few hidden values round the other way: a step of E4M3
    // in one of them moves an output by about 1% of its size.
    const Tolerance of_gemv{.absolute = 0.08 * root_mean_square(want.values.data(), kChannels)};
    for (const int rows : {1, 4, 5, 60, 100, 330, kMostRows}) {
      const DeviceMatrix values(tested(), model_type(), in.row_range(0, rows));
      op->run(values.view(), values.view());
      EXPECT_TRUE(
          is_close(values.read(), want.row_range(0, rows), rows > 4 ? Tolerance{} : of_gemv))
          << spec.describe() << ", " << rows << " rows";
    }
  }
}

}  // namespace
}  // namespace foveal
