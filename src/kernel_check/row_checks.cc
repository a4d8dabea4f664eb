// The row ops and the norms, for which both back ends run the same calls.

#include <utility>

#include "kernel_check/op_check.h"

namespace foveal::kernel_check {
namespace {

/// A check that runs the same calls on both back ends, for an op that rounds only its result.
OpCheck alike_on_both(const std::function<void(CheckContext&)>& run, const Setting& setting) {
  return {run, run, Tolerance::of(1.5, setting.activation_type)};
}

void run_norms(CheckContext& context, const Norm::Spec& spec, DType value_type,
               std::span<const int> row_counts) {
  Backend& backend = context.backend();
  const std::unique_ptr<Norm> norm = backend.make<Norm>(with_random_parameters(spec, 1));
  const std::unique_ptr<Norm> first = backend.make<Norm>(with_random_parameters(spec, 2));
  backend.finish_loading();

  const auto channels = static_cast<int>(spec.weight.size());
  const DType type = context.activation_type();
  Table values = random_table(3, kPeriod, channels, value_type, 0.5f);
  // Make one row so small that epsilon matters.
  for (float& value : std::span(values.row(1), channels)) {
    value = rounded_to(value_type, value * 0x1p-10f);
  }
  const Matrix streams = context.matrix(values, DType::kFloat32);
  const Matrix inputs = context.matrix(values, type);
  const Matrix branches = context.matrix(random_table(4, kPeriod, channels, value_type), type);
  const Matrix stream_buffer = context.matrix(row_counts.back(), channels, DType::kFloat32);
  const Matrix out_buffer = context.matrix(row_counts.back(), channels, type);
  const Matrix beside_buffer = context.matrix(row_counts.back(), channels, type);
  for (const int rows : row_counts) {
    int key = 0;
    const auto observe = [&](const char* how, Matrix out) {
      context.observe(at_rows(rows) + how, out, kPeriod, std::exchange(key, key + kPeriod));
    };
    const Matrix stream = context.filled(stream_buffer, rows, streams);
    const Matrix out = context.cleared(out_buffer, rows);
    norm->run(stream, out);
    observe("", out);
    norm->run(context.filled(out_buffer, rows, inputs), out);
    observe(" in place", out);
    norm->add_and_run(stream, context.filled(out_buffer, rows, branches), out);
    observe(" after a sum", out);
    first->join({.stream = stream,
                 .branch = {context.filled(out_buffer, rows, branches)},
                 .scale = 0.75f,
                 .reads = {{{out, norm.get()}}}});
    observe(" after a normed sum", out);
    const Matrix beside = context.filled(beside_buffer, rows, inputs);
    first->join({.stream = stream,
                 .branch = {context.filled(out_buffer, rows, branches), norm.get()},
                 .beside = {beside, first.get()},
                 .reads = {{{out}, {beside, norm.get()}}}});
    observe(" as a copy of the stream", out);
    observe(" after two branches", beside);
    observe(" in the stream", stream);
  }
}

}  // namespace

OpCheck make_check(const CopyRows& op, const Setting& setting) {
  const auto run = [setting, cols = op.from.cols](CheckContext& context) {
    const Table values = random_table(1, 4, cols, setting.activation_type);
    const int32_t* from_rows = context.upload<int32_t>({3, 0, 3});
    const int32_t* to_rows = context.upload<int32_t>({2, 3, 0});
    const std::set<DType> types{DType::kFloat32, setting.activation_type};
    int key = 0;
    for (const DType from_type : types) {
      const Matrix from = context.matrix(values, from_type);
      for (const DType to_type : types) {
        const Matrix to = context.matrix(values, to_type);
        context.backend().run(CopyRows{from, from_rows, to, nullptr, 2});
        context.backend().run(CopyRows{from, from_rows, to, to_rows, 3, true});
        context.observe(fmt::format("from {} to {}", name_of(from_type), name_of(to_type)), to,
                        to.rows, std::exchange(key, key + to.rows));
      }
    }
  };
  return alike_on_both(run, setting);
}

OpCheck make_check(const BlendRows& op, const Setting& setting) {
  const auto run = [op, type = setting.activation_type](CheckContext& context) {
    constexpr int kSources = 11;
    std::vector<int32_t> rows(kPeriod * op.taps);
    for (size_t i = 0; i < rows.size(); ++i) rows[i] = random_bits(1, i) % kSources;
    const Matrix to = context.matrix(random_table(2, kPeriod, op.to.cols, type), op.to.dtype);
    context.backend().run(
        BlendRows{.from = context.matrix(random_table(3, kSources, to.cols, type), op.from.dtype),
                  .rows = context.upload(rows),
                  .weights = context.upload(random_table(4, kPeriod, op.taps, type).values),
                  .taps = op.taps,
                  .to = to});
    context.observe(at_rows(to.rows), to, to.rows);
  };
  return alike_on_both(run, setting);
}

OpCheck make_check(const GateRows& op, const Setting& setting) {
  const auto run = [op, type = setting.activation_type](CheckContext& context) {
    const Matrix to = context.matrix(random_table(1, kPeriod, op.to.cols, type), op.to.dtype);
    const Matrix gates = context.matrix(random_table(2, kPeriod, to.cols, type), op.gates.dtype);
    context.backend().run(GateRows{gates, to, op.gate});
    context.observe(at_rows(to.rows), to, to.rows);
  };
  return alike_on_both(run, setting);
}

OpCheck make_check(const ScaleRows& op, const Setting& setting) {
  const auto run = [op, type = setting.activation_type](CheckContext& context) {
    const int cols = op.to.cols;
    const Matrix from = context.matrix(random_table(1, 2, cols, type), op.from.dtype);
    const Matrix to = context.matrix(from.rows, cols, op.to.dtype);
    context.backend().run(ScaleRows{from, to, 1.5f, -2, 1, op.soft_cap > 0 ? 1.25f : 0});
    context.observe(at_rows(to.rows), to, to.rows);
  };
  return alike_on_both(run, setting);
}

OpCheck make_check(const CutPatches& op, const Setting& setting) {
  const auto run = [op](CheckContext& context) {
    // Two groups of frames, the second not full, of two blocks by two.
    CutPatches cut = op;
    cut.frames = op.temporal_size + 1;
    cut.height = cut.width = 2 * op.patch_size * op.merge_size;
    std::vector<uint8_t> pixels(size_t{3} * cut.frames * cut.height * cut.width);
    for (size_t i = 0; i < pixels.size(); ++i) pixels[i] = random_bits(1, i);
    cut.pixels = context.upload(pixels);
    cut.to = context.matrix(8 * op.merge_size * op.merge_size,
                            3 * op.temporal_size * op.patch_size * op.patch_size, op.to.dtype);
    context.backend().run(cut);
    context.observe(at_rows(cut.to.rows), cut.to, cut.to.rows);
  };
  return alike_on_both(run, setting);
}

OpCheck make_check(const Norm::Spec& spec, const Setting& setting) {
  const auto at = [&](std::vector<int> counts) {
    return [spec, type = setting.activation_type, counts = std::move(counts)](
               CheckContext& context) { run_norms(context, spec, type, counts); };
  };
  // A normed branch is rounded before the sum.
  return {at({kPeriod}), at({1, setting.whole ? 1023 : 13}),
          Tolerance::of(2, setting.activation_type)};
}

}  // namespace foveal::kernel_check
