// The row ops and the norms, for which both back ends run the same calls.

#include <utility>

#include "kernel_check/op_check.h"

namespace foveal::kernel_check {
namespace {

/// Each of these ops rounds its result, and nothing else.
Trial alike_on_both(const std::function<void(Bench&)>& run, const Setting& setting) {
  return {run, run, Tolerance::of(1.5, setting.activation_type)};
}

void run_norms(Bench& bench, const Norm::Spec& spec, DType value_type,
               std::span<const int> row_counts) {
  Backend& backend = bench.backend();
  const std::unique_ptr<Norm> norm = backend.make_norm(with_random_parameters(spec, 1));
  const std::unique_ptr<Norm> first = backend.make_norm(with_random_parameters(spec, 2));
  backend.finish_loading();

  const auto channels = static_cast<int>(spec.weight.size());
  const DType type = bench.activation_type();
  Table values = random_table(3, kPeriod, channels, value_type, 0.5f);
  // In a row this small, epsilon matters.
  for (float& value : std::span(values.row(1), channels)) {
    value = rounded_to(value_type, value * 0x1p-10f);
  }
  const Matrix streams = bench.matrix(values, DType::kFloat32);
  const Matrix inputs = bench.matrix(values, type);
  const Matrix branches = bench.matrix(random_table(4, kPeriod, channels, value_type), type);
  const Matrix stream_room = bench.matrix(row_counts.back(), channels, DType::kFloat32);
  const Matrix out_room = bench.matrix(row_counts.back(), channels, type);
  for (const int rows : row_counts) {
    int key = 0;
    const auto observe = [&](const char* how, Matrix out) {
      bench.observe(at_rows(rows) + how, out, kPeriod, std::exchange(key, key + kPeriod));
    };
    const Matrix stream = bench.filled(stream_room, rows, streams);
    const Matrix out = bench.cleared(out_room, rows);
    norm->run(stream, out);
    observe("", out);
    norm->run(bench.filled(out_room, rows, inputs), out);
    observe(" in place", out);
    norm->add_and_run(stream, bench.filled(out_room, rows, branches), out);
    observe(" after a sum", out);
    norm->add_normed_and_run(stream, *first, bench.filled(out_room, rows, branches), out);
    observe(" after a normed sum", out);
    observe(" in the stream", stream);
  }
}

}  // namespace

Trial make_trial(const CopyRows& op, const Setting& setting) {
  const auto run = [setting, cols = op.from.cols](Bench& bench) {
    const Table values = random_table(1, 4, cols, setting.activation_type);
    const int32_t* from_rows = bench.upload<int32_t>({3, 0, 3});
    const int32_t* to_rows = bench.upload<int32_t>({2, 3, 0});
    const std::set<DType> types{DType::kFloat32, setting.activation_type};
    int key = 0;
    for (const DType from_type : types) {
      const Matrix from = bench.matrix(values, from_type);
      for (const DType to_type : types) {
        const Matrix to = bench.matrix(values, to_type);
        bench.backend().run(CopyRows{from, from_rows, to, nullptr, 2});
        bench.backend().run(CopyRows{from, from_rows, to, to_rows, 3, true});
        bench.observe(fmt::format("from {} to {}", name_of(from_type), name_of(to_type)), to,
                      to.rows, std::exchange(key, key + to.rows));
      }
    }
  };
  return alike_on_both(run, setting);
}

Trial make_trial(const BlendRows& op, const Setting& setting) {
  const auto run = [op, type = setting.activation_type](Bench& bench) {
    constexpr int kSources = 11;
    std::vector<int32_t> rows(kPeriod * op.taps);
    for (size_t i = 0; i < rows.size(); ++i) rows[i] = random_bits(1, i) % kSources;
    const Matrix to = bench.matrix(random_table(2, kPeriod, op.to.cols, type), op.to.dtype);
    bench.backend().run(
        BlendRows{.from = bench.matrix(random_table(3, kSources, to.cols, type), op.from.dtype),
                  .rows = bench.upload(rows),
                  .weights = bench.upload(random_table(4, kPeriod, op.taps, type).values),
                  .taps = op.taps,
                  .to = to});
    bench.observe(at_rows(to.rows), to, to.rows);
  };
  return alike_on_both(run, setting);
}

Trial make_trial(const GateRows& op, const Setting& setting) {
  const auto run = [op, type = setting.activation_type](Bench& bench) {
    const Matrix to = bench.matrix(random_table(1, kPeriod, op.to.cols, type), op.to.dtype);
    const Matrix gates = bench.matrix(random_table(2, kPeriod, to.cols, type), op.gates.dtype);
    bench.backend().run(GateRows{gates, to, op.gate});
    bench.observe(at_rows(to.rows), to, to.rows);
  };
  return alike_on_both(run, setting);
}

Trial make_trial(const CutPatches& op, const Setting& setting) {
  const auto run = [op](Bench& bench) {
    // Two groups of frames, the second not full, of two blocks by two.
    CutPatches cut = op;
    cut.frames = op.temporal_size + 1;
    cut.height = cut.width = 2 * op.patch_size * op.merge_size;
    std::vector<uint8_t> pixels(size_t{3} * cut.frames * cut.height * cut.width);
    for (size_t i = 0; i < pixels.size(); ++i) pixels[i] = random_bits(1, i);
    cut.pixels = bench.upload(pixels);
    cut.to = bench.matrix(8 * op.merge_size * op.merge_size,
                          3 * op.temporal_size * op.patch_size * op.patch_size, op.to.dtype);
    bench.backend().run(cut);
    bench.observe(at_rows(cut.to.rows), cut.to, cut.to.rows);
  };
  return alike_on_both(run, setting);
}

Trial make_trial(const Norm::Spec& spec, const Setting& setting) {
  const auto at = [&](std::vector<int> counts) {
    return [spec, type = setting.activation_type, counts = std::move(counts)](Bench& bench) {
      run_norms(bench, spec, type, counts);
    };
  };
  // A normed branch is rounded before the sum.
  return {at({kPeriod}), at({1, setting.whole ? 1023 : 13}),
          Tolerance::of(2, setting.activation_type)};
}

}  // namespace foveal::kernel_check
