#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <stdexcept>
#include <utility>

#include "base/file.h"
#include "tests/backends/harness.h"

namespace foveal {
namespace {

constexpr int kRowCounts[] = {0, 1, 2, 3, 7, 8, 9, 16, 17, 32, 33, 64, 65, 130, 300};
constexpr int kFewRowCounts[] = {1, 5, 17, 64, 130};
constexpr Activation kActivations[] = {Activation::kNone, Activation::kSilu, Activation::kGeluTanh,
                                       Activation::kGeluExact, Activation::kGeluQuick};

struct Gemm {
  int inputs = 0;
  int outputs = 0;  // Half the weight's rows if gated.
  bool bias = false;
  Activation activation = Activation::kNone;
  bool gated = false;
  bool float_output = false;
  Layout layout = Layout::kContiguous;
  int checked_every = 1;  // The reference computes every such column, and the last.
  float input_spread = kUnitSpread;
  Weight weight;  // Random if absent.
};

/// Sums come out with a variance of about 1.
Linear::Spec spec_of(const Gemm& gemm, int max_rows) {
  const int rows = gemm.outputs * (gemm.gated ? 2 : 1);
  const float spread = kUnitSpread / std::sqrt(static_cast<float>(gemm.inputs));
  return {
      .weight = gemm.weight.empty() ? random_weight(1, rows, gemm.inputs, 0, spread) : gemm.weight,
      .bias = gemm.bias ? random_weight(2, 1, rows, 0, 1) : Weight(),
      .activation = gemm.activation,
      .gated = gemm.gated,
      .max_rows = max_rows};
}

std::vector<int> checked_columns(const Gemm& gemm) {
  std::vector<int> columns;
  for (int col = 0; col < gemm.outputs - 1; col += gemm.checked_every) columns.push_back(col);
  columns.push_back(gemm.outputs - 1);
  return columns;
}

/// The op that computes only `columns` of what `whole` does.
Linear::Spec narrowed(const Linear::Spec& whole, const std::vector<int>& columns) {
  std::vector<Weight> weights;
  std::vector<Weight> biases;
  for (int half = 0; half < (whole.gated ? 2 : 1); ++half) {
    for (const int col : columns) {
      const int64_t row = half * whole.weight.rows() / 2 + col;
      weights.push_back(whole.weight.row_range(row, 1));
      if (!whole.bias.empty()) biases.push_back(whole.bias.col_range(row, 1));
    }
  }
  Linear::Spec spec = whole;
  spec.weight = Weight::stacked(weights);
  spec.bias = Weight::stacked(biases);
  return spec;
}

Table columns_of(const Table& table, const std::vector<int>& columns) {
  if (std::ssize(columns) == table.cols) return table;
  Table picked{table.rows, static_cast<int>(columns.size())};
  for (int row = 0; row < table.rows; ++row) {
    for (const int col : columns) picked.values.push_back(table.row(row)[col]);
  }
  return picked;
}

/// A float32 sum of K terms is off by at most about K roundoffs, and the result is rounded once.
/// Where something follows the sum, the sum may first be rounded to the activation type.
Tolerance tolerance_of(const Gemm& gemm, DType activation_type) {
  const double size = gemm.input_spread / kUnitSpread;
  Tolerance tolerance{.absolute = (gemm.inputs + 64) * roundoff(DType::kFloat32) * size,
                      .relative = roundoff(gemm.float_output ? DType::kFloat32 : activation_type)};
  if (gemm.bias || gemm.gated || gemm.activation != Activation::kNone) {
    tolerance.absolute += 2 * roundoff(activation_type);
    tolerance.relative += 4 * roundoff(activation_type);
  }
  return tolerance;
}

Table multiply(Backend& backend, const Linear& op, const Table& in, int cols, const Gemm& gemm) {
  const DType type = backend.traits().activation_type;
  const DeviceMatrix input(backend, type, in, gemm.layout);
  const DeviceMatrix output(backend, gemm.float_output ? DType::kFloat32 : type, in.rows, cols,
                            gemm.layout);
  op.run(input.view(), output.view());
  return output.read();
}

void check(Backend& tested, Backend& reference, const Gemm& gemm,
           std::span<const int> row_counts = kRowCounts) {
  SCOPED_TRACE(fmt::format("K={} N={} bias={} activation={} gated={} float_output={} {}",
                           gemm.inputs, gemm.outputs, gemm.bias, static_cast<int>(gemm.activation),
                           gemm.gated, gemm.float_output, gemm.layout));
  const DType type = tested.traits().activation_type;
  const Linear::Spec spec = spec_of(gemm, row_counts.back());
  const std::vector<int> columns = checked_columns(gemm);
  const Table in = random_table(3, spec.max_rows, gemm.inputs, type, 0, gemm.input_spread);
  const Table want = multiply(reference, *reference.make<Linear>(narrowed(spec, columns)), in,
                              static_cast<int>(columns.size()), gemm);

  const std::unique_ptr<Linear> op = tested.make<Linear>(spec);
  tested.finish_loading();
  for (const int rows : row_counts) {
    SCOPED_TRACE(fmt::format("M={}, checking every {} columns", rows, gemm.checked_every));
    const int first = in.rows - rows;  // So that no run's leftovers are right for the next.
    const Table got = multiply(tested, *op, in.row_range(first, rows), gemm.outputs, gemm);
    ASSERT_TRUE(
        is_close(columns_of(got, columns), want.row_range(first, rows), tolerance_of(gemm, type)));
    ASSERT_TRUE(is_close(got, got, {})) << "a column was left NaN";
  }
}

TEST_P(Ops, LinearTakesAnyRowCountAndWidth) {
  for (const auto& [inputs, outputs] :
       {std::pair(1, 1), {7, 5}, {64, 64}, {131, 67}, {256, 200}, {72, 257}, {1100, 24}}) {
    check(tested(), reference(), {.inputs = inputs, .outputs = outputs});
  }
}

TEST_P(Ops, LinearTakesStridedAndUnalignedViews) {
  for (const Layout layout : {Layout::kStrided, Layout::kUnaligned}) {
    check(tested(), reference(), {.inputs = 128, .outputs = 96, .layout = layout});
    check(tested(), reference(),
          {.inputs = 77, .outputs = 45, .bias = true, .float_output = true, .layout = layout});
    check(tested(), reference(),
          {.inputs = 192,
           .outputs = 40,
           .activation = Activation::kSilu,
           .gated = true,
           .layout = layout});
  }
}

TEST_P(Ops, LinearAppliesBiasActivationAndGate) {
  for (const Activation activation : kActivations) {
    for (const bool gated : {false, true}) {
      for (const bool bias : {false, true}) {
        for (const auto& [inputs, outputs] : {std::pair(128, 72), {33, 19}}) {
          check(tested(), reference(),
                {.inputs = inputs,
                 .outputs = outputs,
                 .bias = bias,
                 .activation = activation,
                 .gated = gated},
                kFewRowCounts);
        }
      }
    }
  }
}

TEST_P(Ops, LinearTakesOneRowWithAnyCountOfOutputs) {
  constexpr int kOneRow[] = {1};
  for (const auto& [inputs, outputs] : {std::pair(128, 1), {384, 13}, {640, 1301}, {128, 17003}}) {
    for (const bool gated : {false, true}) {
      check(tested(), reference(),
            {.inputs = inputs,
             .outputs = outputs,
             .bias = true,
             .activation = Activation::kSilu,
             .gated = gated},
            kOneRow);
    }
  }
}

TEST_P(Ops, LinearActivationsHoldFarFromZero) {
  for (const Activation activation : kActivations) {
    check(tested(), reference(),
          {.inputs = 64, .outputs = 48, .activation = activation, .input_spread = 150},
          kFewRowCounts);
  }
}

TEST_P(Ops, LinearWritesFloat32) {
  check(tested(), reference(), {.inputs = 256, .outputs = 136, .float_output = true});
  check(tested(), reference(),
        {.inputs = 128, .outputs = 1001, .float_output = true, .checked_every = 7}, kFewRowCounts);
  check(tested(), reference(),
        {.inputs = 64,
         .outputs = 56,
         .bias = true,
         .activation = Activation::kGeluTanh,
         .gated = true,
         .float_output = true});
}

/// A weight in a file, at an odd offset.
Weight stored_weight(const Weight& values, DType dtype) {
  std::vector<std::byte> bytes(3 + values.size() * size_of(dtype));
  values.read(dtype, &bytes[3]);
  std::FILE* stream = std::tmpfile();
  if (stream == nullptr) throw std::runtime_error("cannot make a temporary file");
  EXPECT_EQ(std::fwrite(bytes.data(), 1, bytes.size(), stream), bytes.size());
  std::fflush(stream);
  auto file = std::make_shared<const File>(fmt::format("/proc/self/fd/{}", fileno(stream)));
  std::fclose(stream);
  return {StoredValues{.file = std::move(file), .offset = 3, .dtype = dtype}, values.rows(),
          values.cols()};
}

TEST_P(Ops, LinearLoadsStackedAndSlicedWeightsOfEverySource) {
  const auto source = [](int seed, int rows) { return random_weight(seed, rows, 160, 0, 0.15f); };
  const Weight parts[] = {
      stored_weight(source(1, 21), DType::kBFloat16),
      source(2, 40).row_range(3, 30),
      stored_weight(source(3, 9), DType::kFloat32),
      Weight(source(4, 11).to_floats(DType::kFloat32), 11, 160),
      stored_weight(source(5, 37), DType::kFloat16).row_range(12, 25),
  };
  const Weight stack = Weight::stacked(parts);
  for (const Weight& weight : {stack, stack.col_range(16, 128), stack.col_range(5, 99)}) {
    for (const bool gated : {false, true}) {
      check(tested(), reference(),
            {.inputs = static_cast<int>(weight.cols()),
             .outputs = gated ? 48 : 96,
             .gated = gated,
             .weight = weight},
            kFewRowCounts);
    }
  }
}

TEST_P(Ops, LinearTakesTheWidthsOfRealModels) {
  const Gemm gemms[] = {
      {.inputs = 4096, .outputs = 6144, .checked_every = 197},
      {.inputs = 12288, .outputs = 2048, .checked_every = 197},
      {.inputs = 2048,
       .outputs = 3072,
       .activation = Activation::kSilu,
       .gated = true,
       .checked_every = 131},
      {.inputs = 4304, .outputs = 1152, .bias = true, .checked_every = 67},
      {.inputs = 1152,
       .outputs = 4304,
       .bias = true,
       .activation = Activation::kGeluTanh,
       .checked_every = 67},
  };
  for (const Gemm& gemm : gemms) check(tested(), reference(), gemm, kFewRowCounts);
}

// On an H100 these fill the card, so the gated kernel takes them: with narrowed and partial tiles,
// several turns for a block, pairs with one tile past the end, and more than one band.
TEST_P(Ops, LinearGatesGemmsThatFillACard) {
  if (!tested().traits().uses_graphs) GTEST_SKIP() << "only a card has a kernel for these sizes";
  for (const auto& [outputs, rows] :
       {std::pair<int, std::vector<int>>(8408, {24, 100, 1000}), {17000, {70}}, {2808, {4440}}}) {
    for (const bool silu : {true, false}) {
      check(tested(), reference(),
            {.inputs = 328,
             .outputs = outputs,
             .activation = silu ? Activation::kSilu : Activation::kGeluTanh,
             .gated = true,
             .layout = silu ? Layout::kContiguous : Layout::kStrided,
             .checked_every = 29},
            rows);
    }
  }
  // One token's long rows pass through small blocks once there are this many.
  check(tested(), reference(),
        {.inputs = 4096,
         .outputs = 8200,
         .activation = Activation::kSilu,
         .gated = true,
         .checked_every = 197},
        std::array{1, 2});
}

TEST_P(Ops, EmbeddingLooksUpOwnTiedAndPendingTokens) {
  const std::vector<TokenId> ids = {100, 0, 99, 136, -1, 137, 117, -3, 100, -2, 36, 5000};
  const std::vector<TokenId> latest = {120, 7, 135};
  for (const int channels : {1, 37, 256, 2056}) {
    for (const bool tied : {false, true}) {
      for (const Layout layout : kLayouts) {
        SCOPED_TRACE(fmt::format("channels={} tied={} {}", channels, tied, layout));
        const bool plain = layout == Layout::kContiguous;
        const auto look_up = [&](Backend& backend) {
          Embedding::Spec spec{.table = random_weight(1, 37, channels),
                               .first_id = plain ? 0 : 100,
                               .scale = plain ? 1 : 50.6f};
          std::unique_ptr<Linear> head;
          if (tied) {
            head = backend.make<Linear>({.weight = std::exchange(spec.table, {}), .max_rows = 4});
            spec.tied = head.get();
          }
          const std::unique_ptr<Embedding> op = backend.make<Embedding>(spec);
          backend.finish_loading();
          const DeviceArray device_ids(backend, ids);
          const DeviceArray device_latest(backend, latest);
          const DeviceMatrix out(backend, DType::kFloat32, std::ssize(ids), channels, layout);
          op->run(device_ids.data(), device_latest.data(), out.view().row_range(0, 0));
          op->run(device_ids.data(), device_latest.data(), out.view());
          return out.read();
        };
        EXPECT_TRUE(is_close(look_up(tested()), look_up(reference()), {}));
      }
    }
  }
}

}  // namespace
}  // namespace foveal
