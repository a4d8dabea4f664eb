#include <tuple>

#include "kernel_check/tiling.h"
#include "tests/backends/weighted_ops.h"

namespace foveal {
namespace {

constexpr int kFp8RowCounts[] = {0, 1, 2, 8, 9, 33, 64, 65, 300};
constexpr int kFewFp8RowCounts[] = {1, 9, 65};

struct Fp8Gemm {
  Weight weight;
  bool gated = false;
  bool bias = false;
  bool float_output = false;
  Layout layout = Layout::kContiguous;
  int checked_every = 1;  // The reference computes every such block of outputs, from the last.
};

Table run_linear(Backend& backend, const Linear& op, const Table& in, int cols,
                 const Fp8Gemm& gemm) {
  const DType type = backend.traits().activation_type;
  const DeviceMatrix input(backend, type, in, gemm.layout);
  const DeviceMatrix output(backend, gemm.float_output ? DType::kFloat32 : type, in.rows, cols,
                            gemm.layout);
  op.run(input.view(), output.view());
  return output.read();
}

/// The rows of `weight` that make the block of outputs from `first` on.
Weight rows_of_block(const Weight& weight, int first, bool gated) {
  if (weight.empty()) return weight;
  std::vector<Weight> halves = {weight.row_range(first, kScaleBlock)};
  if (gated) halves.push_back(weight.row_range(weight.rows() / 2 + first, kScaleBlock));
  return Weight::stacked(halves);
}

Table block_of(const Table& table, int first) {
  Table block{table.rows, kScaleBlock};
  for (int row = 0; row < table.rows; ++row) {
    block.values.insert(block.values.end(), table.row(row) + first,
                        table.row(row) + first + kScaleBlock);
  }
  return block;
}

/// Each block of outputs is held to its own size, so that a small scale cannot hide an error.
void check_fp8(Backend& tested, Backend& reference, const Fp8Gemm& gemm,
               std::span<const int> row_counts = kFewFp8RowCounts) {
  const int inputs = gemm.weight.cols();
  const int outputs = gemm.weight.rows() / (gemm.gated ? 2 : 1);
  SCOPED_TRACE(fmt::format("K={} N={} gated={} bias={} float_output={} {}", inputs, outputs,
                           gemm.gated, gemm.bias, gemm.float_output, gemm.layout));
  const DType type = tested.traits().activation_type;
  const Linear::Spec spec{
      .weight = gemm.weight,
      .bias = gemm.bias ? random_weight(2, gemm.weight.rows(), 1, 0, 1) : Weight(),
      .activation = gemm.gated ? Activation::kSilu : Activation::kNone,
      .gated = gemm.gated,
      .max_rows = row_counts.back()};
  const Table in = random_table(3, spec.max_rows, inputs, type);
  const std::unique_ptr<Linear> op = tested.make<Linear>(spec);
  tested.finish_loading();
  std::vector<Table> results;
  for (const int rows : row_counts) {
    results.push_back(run_linear(tested, *op, in.row_range(in.rows - rows, rows), outputs, gemm));
    ASSERT_TRUE(is_close(results.back(), results.back(), {})) << "NaN with M=" << rows;
  }

  for (int first = outputs - kScaleBlock; first >= 0; first -= gemm.checked_every * kScaleBlock) {
    Linear::Spec narrow = spec;
    narrow.weight = rows_of_block(spec.weight, first, spec.gated);
    narrow.bias = rows_of_block(spec.bias, first, spec.gated);
    const Table want =
        run_linear(reference, *reference.make<Linear>(narrow), in, kScaleBlock, gemm);
    const Tolerance tolerance =
        rounding_tolerance(root_mean_square(want.row(0), want.rows * want.cols), inputs, type);
    for (const Table& got : results) {
      ASSERT_TRUE(
          is_close(block_of(got, first), want.row_range(in.rows - got.rows, got.rows), tolerance))
          << "M=" << got.rows << ", in the outputs from " << first;
    }
  }
}

TEST_P(Ops, Fp8LinearTakesAnyRowCount) {
  for (const auto& [inputs, outputs] : {std::pair(128, 128), {640, 384}}) {
    check_fp8(tested(), reference(), {.weight = fp8_weight(1, outputs, inputs)}, kFp8RowCounts);
  }
  check_fp8(tested(), reference(), {.weight = fp8_weight(1, 768, 256), .gated = true},
            kFp8RowCounts);
}

TEST_P(Ops, Fp8LinearTakesABiasAndAnyView) {
  for (const Layout layout : kLayouts) {
    for (const bool gated : {false, true}) {
      check_fp8(tested(), reference(),
                {.weight = fp8_weight(1, 256, 256),
                 .gated = gated,
                 .bias = true,
                 .float_output = !gated,
                 .layout = layout});
    }
  }
}

TEST_P(Ops, Fp8LinearLoadsStackedSlicedAndTransposedWeightsOfEverySource) {
  const Weight parts[] = {
      in_file(fp8_weight(1, 128, 384), DType::kBFloat16),
      fp8_weight(2, 384, 384).row_range(128, 128),
      in_file(fp8_weight(3, 384, 384), DType::kFloat32).transposed().row_range(128, 256),
      fp8_weight(4, 384, 256).transposed(),
  };
  const Weight stack = Weight::stacked(parts);
  check_fp8(tested(), reference(), {.weight = stack});
  check_fp8(tested(), reference(), {.weight = stack.col_range(128, 256), .gated = true});
}

TEST_P(Ops, Fp8LinearTakesScalesThatDifferWidely) {
  const auto factor = [](int row, int col) {
    return std::ldexp(1.0f, 3 * row - 6 - 4 * ((row + col) % 4));
  };
  check_fp8(tested(), reference(), {.weight = fp8_weight(1, 640, 512, factor)});
}

// Published checkpoints have such scales in experts that training never used.
TEST_P(Ops, Fp8LinearGivesZerosForScalesNearZero) {
  for (const float tiny : {4e-20f, 1e-37f, 0.0f}) {  // Scales of 1e-23, of subnormal size, and 0.
    SCOPED_TRACE(tiny);
    const auto factor = [&](int row, int col) { return row % 2 == 0 || col == 1 ? tiny : 1; };
    for (const bool gated : {false, true}) {
      check_fp8(tested(), reference(), {.weight = fp8_weight(1, 512, 256, factor), .gated = gated});
    }
  }
}

TEST_P(Ops, Fp8LinearDecodesEveryCodeExactly) {
  std::vector<uint8_t> codes;
  Table identity{kScaleBlock, kScaleBlock};
  Table want{kScaleBlock, kScaleBlock};
  const auto code_at = [](int row, int col) { return (row + col) % 127 + col % 2 * 128; };
  for (int row = 0; row < kScaleBlock; ++row) {
    for (int col = 0; col < kScaleBlock; ++col) {
      codes.push_back(code_at(row, col));
      identity.values.push_back(row == col ? 1 : 0);
      want.values.push_back(from_e4m3(code_at(col, row)) / 4);
    }
  }
  const Weight weight = Weight::block_fp8(
      {in_file(codes, DType::kFloat32), kScaleBlock, kScaleBlock}, {std::vector{0.25f}, 1, 1});
  const std::unique_ptr<Linear> op =
      tested().make<Linear>({.weight = weight, .max_rows = want.rows});
  tested().finish_loading();
  for (const int rows : {2, 16, kScaleBlock}) {
    EXPECT_TRUE(is_close(run_linear(tested(), *op, identity.row_range(0, rows), want.cols, {}),
                         want.row_range(0, rows), {}))
        << "M=" << rows;
  }
}

// A back end may spoil the other outputs of the code's block, but no more.
TEST_P(Ops, Fp8LinearGivesNanForANanCode) {
  constexpr int kSide = 2 * kScaleBlock;
  const Table in = random_table(1, 300, kSide, activation_type());
  for (const auto& [nan, row, col] : {std::tuple(0x7f, 40, 7), {0xff, 255, 252}}) {
    std::vector<uint8_t> codes(size_t{kSide} * kSide, 0x7e);
    codes[row * kSide + col] = nan;
    const Weight weight = Weight::block_fp8({in_file(codes, DType::kFloat32), kSide, kSide},
                                            {std::vector(4, 0x1p-9f), 2, 2});
    const std::unique_ptr<Linear> op =
        tested().make<Linear>({.weight = weight, .max_rows = in.rows});
    tested().finish_loading();
    for (const int rows : {1, 9, 40, in.rows}) {
      const Table got = run_linear(tested(), *op, in.row_range(0, rows), kSide, {});
      EXPECT_TRUE(std::isnan(got.row(rows - 1)[row])) << "M=" << rows;
      EXPECT_TRUE(std::isfinite(got.row(rows - 1)[(row + kScaleBlock) % kSide])) << "M=" << rows;
    }
  }
}

TEST_P(Ops, Fp8LinearTakesInputsOfAnySize) {
  const Linear::Spec spec{.weight = fp8_weight(1, 128, 384), .max_rows = 1};
  const std::unique_ptr<Linear> op = tested().make<Linear>(spec);
  tested().finish_loading();
  const int range = activation_type() == DType::kFloat16 ? 4 : 40;
  for (const int exponent : {-range, range}) {
    for (const int large : {1, 37, 383}) {
      Table in = random_table(3, 1, 384, DType::kBFloat16);
      for (int i = 0; i < in.cols; ++i) {
        in.values[i] = std::ldexp(in.values[i], exponent + (i % large == 0 ? 6 : 0));
      }
      const Fp8Gemm gemm{.float_output = true};
      const Table want = run_linear(reference(), *reference().make<Linear>(spec), in, 128, gemm);
      EXPECT_TRUE(is_close(
          run_linear(tested(), *op, in, want.cols, gemm), want,
          rounding_tolerance(root_mean_square(want.row(0), want.cols), in.cols, DType::kFloat32)))
          << "2^" << exponent << ", with every " << large << "th input larger";
    }
  }
}

TEST_P(Ops, Fp8LinearTakesRowScalesAndBlocksThatAreCutShort) {
  for (const WeightFormat& format : {WeightFormat::row_fp8(), WeightFormat::block_fp8()}) {
    for (const auto& [inputs, outputs] : {std::pair(576, 192), {120, 40}, {203, 131}}) {
      SCOPED_TRACE(fmt::format("{} K={} N={}", format.describe(), inputs, outputs));
      const bool gated = format.row_scales && outputs == 40;
      const int rows = gated ? 2 * outputs : outputs;
      const Linear::Spec spec{.weight = kernel_check::gemm_weight(1, rows, inputs, format),
                              .bias = random_weight(2, rows, 1, 0, 1),
                              .activation = gated ? Activation::kSilu : Activation::kNone,
                              .gated = gated,
                              .max_rows = 65};
      const std::unique_ptr<Linear> op = tested().make<Linear>(spec);
      tested().finish_loading();
      const Table in = random_table(3, spec.max_rows, inputs, activation_type());
      const Table want = run_linear(reference(), *reference().make<Linear>(spec), in, outputs, {});
      for (const int count : kFewFp8RowCounts) {
        EXPECT_TRUE(is_close(run_linear(tested(), *op, in.row_range(0, count), outputs, {}),
                             want.row_range(0, count),
                             rounding_tolerance(1, inputs, activation_type())))
            << "M=" << count;
      }
    }
  }
}

TEST_P(Ops, Fp8LinearTakesTallWeights) {
  for (const bool gated : {false, true}) {
    check_fp8(tested(), reference(),
              {.weight = fp8_weight(1, 16384, 256), .gated = gated, .checked_every = 31},
              kFp8RowCounts);
    check_fp8(tested(), reference(),
              {.weight = fp8_weight(1, 20480, 128), .gated = gated, .checked_every = 53});
  }
}

TEST_P(Ops, Fp8LinearTakesTheWidthsOfRealModels) {
  check_fp8(tested(), reference(), {.weight = fp8_weight(1, 5120, 2048), .checked_every = 13});
  check_fp8(tested(), reference(),
            {.weight = fp8_weight(1, 2048, 8192), .gated = true, .checked_every = 7});
}

}  // namespace
}  // namespace foveal
