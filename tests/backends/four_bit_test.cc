#include <algorithm>
#include <array>

#include "ops/random_matrix.h"
#include "tests/backends/weighted_ops.h"

namespace foveal {
namespace {

using Scale = WeightFormat::Scale;

constexpr WeightFormat kFourBitFormats[] = {
    WeightFormat::int4(128, Scale::kBfloat16, false), WeightFormat::int4(32, Scale::kFloat16, true),
    WeightFormat::int4(64, Scale::kBfloat16, true), WeightFormat::nvfp4()};

/// A GPU has a kernel or a tile for each; the last is dequantized first.
constexpr int kFourBitRowCounts[] = {1, 3, 8, 9, 17, 40, 65, 300, 2100};
constexpr int kFewFourBitRowCounts[] = {1, 20, 130};

/// Inputs repeat after this many rows, so that the reference has little to do.
constexpr int kDistinctInputs = 11;

/// Its products with unit inputs have a variance of about 1.
Weight four_bit_weight(const WeightFormat& format, uint64_t seed, int rows, int cols) {
  return random_matrix(format, seed, rows, cols, kUnitSpread / std::sqrt(static_cast<float>(cols)));
}

struct FourBitGemm {
  Weight weight;
  bool gated = false;
  bool bias = false;
  Activation activation = Activation::kNone;
  bool float_output = false;
  Layout layout = Layout::kContiguous;
  int checked_every = 1;  // The reference computes every such output, from the last.
};

Table multiply_by(Backend& backend, const Linear& op, const Table& in, int outputs,
                  const FourBitGemm& gemm = {}) {
  const DType type = backend.traits().activation_type;
  const DeviceMatrix input(backend, type, in, gemm.layout);
  const DeviceMatrix output(backend, gemm.float_output ? DType::kFloat32 : type, in.rows, outputs,
                            gemm.layout);
  op.run(input.view(), output.view());
  return output.read();
}

/// Rows from `first` on of `table` repeated, and only the columns in `cols`, if it has any.
Table repeated(const Table& table, int first, int rows, const std::vector<int>& cols = {}) {
  Table result{rows, cols.empty() ? table.cols : static_cast<int>(cols.size())};
  for (int row = first; row < first + rows; ++row) {
    const float* from = table.row(row % table.rows);
    if (cols.empty()) result.values.insert(result.values.end(), from, from + table.cols);
    for (const int col : cols) result.values.push_back(from[col]);
  }
  return result;
}

Weight rows_of_outputs(const Weight& weight, const std::vector<int>& outputs, bool gated) {
  if (weight.empty()) return weight;
  std::vector<Weight> rows;
  for (int half = 0; half <= int{gated}; ++half) {
    for (const int output : outputs) {
      rows.push_back(weight.row_range(half * weight.rows() / 2 + output, 1));
    }
  }
  return Weight::stacked(rows);
}

void check_four_bit(Backend& tested, Backend& reference, const FourBitGemm& gemm,
                    std::span<const int> row_counts = kFewFourBitRowCounts) {
  const int inputs = gemm.weight.cols();
  const int outputs = gemm.weight.rows() / (gemm.gated ? 2 : 1);
  const Linear::Spec spec{
      .weight = gemm.weight,
      .bias = gemm.bias ? random_weight(2, gemm.weight.rows(), 1, 0, 1) : Weight(),
      .activation =
          gemm.gated && gemm.activation == Activation::kNone ? Activation::kSilu : gemm.activation,
      .gated = gemm.gated,
      .max_rows = std::max(row_counts.back(), kDistinctInputs)};
  SCOPED_TRACE(
      fmt::format("{}, float_output={}, {}", spec.describe(), gemm.float_output, gemm.layout));
  const std::unique_ptr<Linear> op = tested.make<Linear>(spec);
  tested.finish_loading();

  std::vector<int> checked;
  for (int i = outputs - 1; i >= 0; i -= gemm.checked_every) checked.push_back(i);
  Linear::Spec narrow = spec;
  narrow.weight = rows_of_outputs(spec.weight, checked, spec.gated);
  narrow.bias = rows_of_outputs(spec.bias, checked, spec.gated);
  const DType type = tested.traits().activation_type;
  const Table in = random_table(3, kDistinctInputs, inputs, type);
  const Table want =
      multiply_by(reference, *reference.make<Linear>(narrow), in, std::ssize(checked), gemm);
  const Tolerance tolerance =
      rounding_tolerance(root_mean_square(want.row(0), want.rows * want.cols), inputs, type);
  for (const int rows : row_counts) {
    const Table got = multiply_by(tested, *op, repeated(in, rows, rows), outputs, gemm);
    ASSERT_TRUE(std::ranges::all_of(got.values, [](float each) { return std::isfinite(each); }))
        << "M=" << rows;
    ASSERT_TRUE(is_close(repeated(got, 0, rows, checked), repeated(want, rows, rows), tolerance))
        << "M=" << rows;
  }
}

TEST_P(Ops, FourBitLinearTakesAnyRowCount) {
  for (const WeightFormat& format : kFourBitFormats) {
    for (const bool gated : {false, true}) {
      check_four_bit(tested(), reference(),
                     {.weight = four_bit_weight(format, 1, 144, 384), .gated = gated},
                     kFourBitRowCounts);
    }
  }
}

TEST_P(Ops, FourBitLinearTakesAnyShape) {
  for (const WeightFormat& format : kFourBitFormats) {
    for (const auto& [rows, cols] : {std::pair(2, 32), {38, 200}, {262, 171}, {50, 2600}}) {
      const Weight weight = four_bit_weight(format, 1, rows, cols);
      check_four_bit(tested(), reference(), {.weight = weight, .gated = true, .bias = true});
      check_four_bit(tested(), reference(),
                     {.weight = weight.row_range(1, rows - 1), .bias = true});
    }
  }
}

TEST_P(Ops, FourBitLinearTakesAnyEpilogueAndView) {
  int turn = 0;
  for (const Layout layout : kLayouts) {
    for (const Activation activation :
         {Activation::kNone, Activation::kGeluTanh, Activation::kGeluExact}) {
      for (const bool gated : {false, true}) {
        ++turn;
        check_four_bit(tested(), reference(),
                       {.weight = four_bit_weight(kFourBitFormats[turn % 4], 1, 80, 256),
                        .gated = gated,
                        .bias = true,
                        .activation = activation,
                        .float_output = turn % 5 == 1,
                        .layout = layout});
      }
    }
  }
}

TEST_P(Ops, FourBitLinearLoadsStackedAndSlicedWeights) {
  for (const WeightFormat& format : kFourBitFormats) {
    const Weight parts[] = {four_bit_weight(format, 1, 21, 512),
                            four_bit_weight(format, 2, 99, 512).row_range(7, 59)};
    check_four_bit(tested(), reference(),
                   {.weight = Weight::stacked(parts).col_range(128, 256), .gated = true});
  }
}

/// Every code in every place, under scales and zero points of every kind.
Weight weight_of_every_code(const WeightFormat& format, int rows, int cols) {
  const bool nvfp4 = format.element == WeightFormat::Element::kE2m1;
  constexpr float kSizes[] = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6};
  std::vector<float> codes;
  for (int i = 0; i < rows * cols; ++i) {
    const int code = (i / cols / 2 + random_bits(1, i % cols)) % 16;
    codes.push_back(nvfp4 ? kSizes[code % 8] * (code < 8 ? 1.f : -1.f) : static_cast<float>(code));
  }
  const int groups = cols / format.group_cols;
  std::vector<float> scales;
  std::vector<float> zero_points;
  for (int i = 0; i < rows * groups; ++i) {
    // With four bits in an INT4 scale, a weight fits bfloat16.
    const float sign = i % 3 == 0 ? -1 : 1;
    const float scale =
        nvfp4 ? from_e4m3(i % 127) : std::ldexp(static_cast<float>(i % 16), -i % 7 - 5);
    scales.push_back(sign * scale);
    zero_points.push_back(static_cast<float>(i % 17));
  }
  std::vector<float> row_scales(rows);
  for (int row = 0; row < rows; ++row) row_scales[row] = std::ldexp(1.f, row % 5 - 3);
  return Weight::quantized(format, {codes, rows, cols},
                           {{scales, rows, groups},
                            format.zero_points ? Weight(zero_points, rows, groups) : Weight(),
                            nvfp4 ? Weight(row_scales, rows, 1) : Weight()});
}

TEST_P(Ops, FourBitLinearDecodesEveryCodeAndScaleExactly) {
  constexpr int kOutputs = 64;
  constexpr int kInputs = 256;
  Table identity{kInputs, kInputs, std::vector<float>(size_t{kInputs} * kInputs)};
  for (int i = 0; i < kInputs; ++i) identity.row(i)[i] = 1;
  for (const WeightFormat& format : kFourBitFormats) {
    const Weight weight = weight_of_every_code(format, kOutputs, kInputs);
    const Table want{kInputs, kOutputs,
                     Weight(weight.to_floats(DType::kFloat32), kOutputs, kInputs)
                         .transposed()
                         .to_floats(DType::kFloat32)};
    const auto op = tested().make<Linear>({.weight = weight, .max_rows = kInputs});
    tested().finish_loading();
    for (const Layout layout : {Layout::kContiguous, Layout::kUnaligned}) {
      for (const int rows : {8, kInputs}) {
        for (int first = 0; first < kInputs; first += rows) {
          ASSERT_TRUE(is_close(multiply_by(tested(), *op, identity.row_range(first, rows), kOutputs,
                                           {.layout = layout}),
                               want.row_range(first, rows), {}))
              << fmt::format("{}, {} rows from {}, {}", format.describe(), rows, first, layout);
        }
      }
    }
  }
}

TEST_P(Ops, Nvfp4SumsMayPassFloat16BeforeTheirRowScale) {
  constexpr int kInputs = 1024;
  const Weight weight =
      Weight::quantized(WeightFormat::nvfp4(), {RandomValues{.mean = 3, .spread = 3}, 32, kInputs},
                        {.scales = {RandomValues{.mean = kLargestE4m3}, 32, kInputs / 16},
                         .row_scales = {RandomValues{.mean = 2e-5f, .spread = 1e-5f}, 32, 1}});
  check_four_bit(tested(), reference(), {.weight = weight});
}

TEST_P(Ops, FourBitLinearGivesNanForANanScale) {
  for (const WeightFormat& format : kFourBitFormats) {
    const Weight sound = four_bit_weight(format, 1, 32, 256);
    std::vector<float> scales = sound.scales().to_floats(DType::kFloat32);
    scales[5 * sound.scales().cols() + 1] = NAN;
    const Weight weight = Weight::quantized(
        format, {RandomValues{.mean = 2}, 32, 256},
        {{scales, 32, sound.scales().cols()}, sound.zero_points(), sound.row_scales()});
    const auto op = tested().make<Linear>({.weight = weight, .max_rows = 20});
    tested().finish_loading();
    for (const int rows : {1, 20}) {
      const Table got =
          multiply_by(tested(), *op, random_table(1, rows, 256, activation_type()), 32);
      for (int i = 0; i < got.cols; ++i) {
        EXPECT_EQ(std::isnan(got.row(rows - 1)[i]), i == 5) << format.describe() << ", M=" << rows;
      }
    }
  }
}

TEST_P(Ops, FourBitLinearTakesAVocabulary) {
  for (const Layout layout : {Layout::kContiguous, Layout::kUnaligned}) {
    check_four_bit(tested(), reference(),
                   {.weight = four_bit_weight(WeightFormat::nvfp4(), 1, 66001, 32),
                    .float_output = true,
                    .layout = layout,
                    .checked_every = 97},
                   std::array{1, 70});
  }
}

// Only shapes of this size give a GPU's thread blocks many strips, and fill their rings.
TEST_P(Ops, FourBitLinearTakesTheShapesOfRealModels) {
  if (!GetParam().starts_with("cuda")) GTEST_SKIP() << "they are too slow on the CPU";
  constexpr int kRowCounts[] = {1, 7, 32, 100, 520};
  for (const WeightFormat& format : {kFourBitFormats[1], kFourBitFormats[3]}) {
    check_four_bit(tested(), reference(),
                   {.weight = four_bit_weight(format, 1, 4096, 12288), .checked_every = 61},
                   kRowCounts);
    check_four_bit(
        tested(), reference(),
        {.weight = four_bit_weight(format, 1, 24576, 2048), .gated = true, .checked_every = 61},
        kRowCounts);
  }
}

}  // namespace
}  // namespace foveal
