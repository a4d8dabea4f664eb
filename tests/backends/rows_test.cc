// Memory, norms and the ops that move rows about.

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "tests/backends/harness.h"

namespace foveal {
namespace {

/// Whether a matrix is float32 or has the activation type of whichever back end holds it.
enum class Type { kFloat32, kActivation };

constexpr Type kTypes[] = {Type::kFloat32, Type::kActivation};

const char* format_as(Type type) { return type == Type::kFloat32 ? "float32" : "activation"; }

DType dtype_of(Type type, const Backend& backend) {
  return type == Type::kFloat32 ? DType::kFloat32 : backend.traits().activation_type;
}

/// `roundings` float32 operations on values of about 1, and then one rounding to `dtype`.
Tolerance rounded_once(DType dtype, int roundings) {
  const double noise = roundings * roundoff(DType::kFloat32);
  return {.absolute = noise, .relative = noise + roundoff(dtype)};
}

TEST_P(Ops, MemoryIsAlignedAndWorkRunsInOrder) {
  for (const size_t bytes : {size_t{9}, size_t{5'000'003}}) {
    const Buffer first = tested().allocate(bytes);
    const Buffer second = tested().allocate(bytes);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(first.get()) % 256, 0u);
    std::string text(bytes, 'a');
    text.back() = 'z';
    tested().upload(first.get(), text.data(), bytes);
    text.assign(bytes, '?');
    tested().fill(first.get() + 2, 'b', 3);
    tested().fill(second.get(), 'c', bytes);
    tested().copy(second.get() + 1, first.get() + 1, bytes - 1);
    tested().copy(second.get(), first.get(), 0);
    read_back(tested(), text.data(), second.get(), bytes);
    EXPECT_TRUE(text == "cabbb" + std::string(bytes - 6, 'a') + "z") << text.substr(0, 9);
  }
}

TEST_P(Ops, PagesAreCopiedInOrder) {
  constexpr size_t kPageBytes = 20'016;
  constexpr int kPages = 400;
  std::string want(kPages * kPageBytes, '\0');
  for (size_t i = 0; i < want.size(); ++i) want[i] = static_cast<char>(random_bits(1, i));
  const Buffer pages = tested().allocate(want.size());
  tested().upload(pages.get(), want.data(), want.size());
  std::vector<Backend::Copy> copies;
  const auto copy = [&](size_t to, size_t from) {
    copies.push_back({pages.get() + to * kPageBytes, pages.get() + from * kPageBytes});
    std::copy_n(&want[from * kPageBytes], kPageBytes, &want[to * kPageBytes]);
  };
  for (int page = 0; page < 150; ++page) copy(2 * page + 1, 2 * page);
  for (int i = 0; i < 200; ++i) {
    const size_t from = random_bits(2, i) % 60;
    copy(kPages - 1 - (from + 1 + random_bits(3, i) % 59) % 60, kPages - 1 - from);
  }
  tested().copy_pages(copies, kPageBytes);
  std::string got(want.size(), '\0');
  read_back(tested(), got.data(), pages.get(), got.size());
  EXPECT_TRUE(got == want);
}

TEST_P(Ops, AllocatingTooMuchIsALoadErrorAndLeavesTheBackendUsable) {
  const MemoryInfo memory = tested().memory();
  EXPECT_GT(memory.free_bytes, 0u);
  EXPECT_LE(memory.free_bytes, memory.total_bytes);
  EXPECT_THROW(tested().allocate(2 * memory.total_bytes), LoadError);
  const std::vector<int32_t> values = {1, 2, 3};
  EXPECT_EQ(DeviceArray(tested(), values).read(), values);
}

Norm::Spec norm_spec(Norm::Kind kind, int channels, bool offset) {
  return {.kind = kind,
          .weight = random_weight(1, 1, channels, offset ? 0 : 1, 0.5f),
          .bias = kind == Norm::Kind::kLayer && !offset ? random_weight(2, 1, channels) : Weight(),
          .epsilon = offset ? 1e-6f : 1e-5f,
          .weight_offset = offset ? 1.0f : 0.0f};
}

/// Rows off centre: ordinary ones, some so small that epsilon counts, and some whose squares
/// overflow float16.
Table norm_input(uint64_t seed, int rows, int channels, DType dtype) {
  Table table{rows, channels};
  for (int row = 0; row < rows; ++row) {
    constexpr float kSizes[] = {1, 0x1p-9f, 0x1p10f};
    const float size = kSizes[row % 3];
    const Table values = random_table(seed * 1000 + row, 1, channels, dtype, size / 2, size);
    table.values.insert(table.values.end(), values.values.begin(), values.values.end());
  }
  return table;
}

void for_each_norm(const std::function<void(const Norm::Spec&, int rows, Layout)>& check) {
  int turn = 0;
  for (const Norm::Kind kind : {Norm::Kind::kRms, Norm::Kind::kLayer}) {
    for (const auto& [rows, channels] : {std::pair(0, 64),
                                         {3, 1},
                                         {4, 7},
                                         {300, 72},
                                         {1, 1024},
                                         {7, 1153},
                                         {3, 4096},
                                         {3, 17000}}) {
      for (const Layout layout : kLayouts) {
        const bool offset = ++turn % 2 == 0;
        SCOPED_TRACE(fmt::format("layer_norm={} offset={} {}x{} {}", kind == Norm::Kind::kLayer,
                                 offset, rows, channels, layout));
        check(norm_spec(kind, channels, offset), rows, layout);
      }
    }
  }
}

TEST_P(Ops, NormTakesEitherTypeAndWorksInPlace) {
  for_each_norm([&](const Norm::Spec& spec, int rows, Layout layout) {
    for (const Type type : kTypes) {
      SCOPED_TRACE(format_as(type));
      const Table in = norm_input(3, rows, spec.weight.cols(), dtype_of(type, tested()));
      const auto normalize = [&](Backend& backend) {
        const std::unique_ptr<Norm> op = backend.make<Norm>(spec);
        backend.finish_loading();
        const DeviceMatrix input(backend, dtype_of(type, backend), in, layout);
        const DeviceMatrix output(backend, dtype_of(Type::kActivation, backend), rows, in.cols);
        const DeviceMatrix& target = type == Type::kActivation ? input : output;
        op->run(input.view(), target.view());
        return target.read();
      };
      EXPECT_TRUE(is_close(normalize(tested()), normalize(reference()),
                           rounded_once(activation_type(), 64)));
    }
  });
}

TEST_P(Ops, NormAddsABranchToTheStream) {
  for_each_norm([&](const Norm::Spec& spec, int rows, Layout layout) {
    const int channels = spec.weight.cols();
    const Table stream_values = norm_input(4, rows, channels, DType::kFloat32);
    const Table branch_values = norm_input(5, rows, channels, activation_type());
    for (const bool in_place : {false, true}) {
      SCOPED_TRACE(in_place ? "in place" : "out of place");
      const auto add = [&](Backend& backend) {
        const std::unique_ptr<Norm> op = backend.make<Norm>(spec);
        backend.finish_loading();
        const DType type = backend.traits().activation_type;
        const DeviceMatrix stream(backend, DType::kFloat32, stream_values, layout);
        const DeviceMatrix branch(backend, type, branch_values, layout);
        const DeviceMatrix output(backend, type, rows, channels, layout);
        const DeviceMatrix& target = in_place ? branch : output;
        op->add_and_run(stream.view(), branch.view(), target.view());
        return std::pair(stream.read(), target.read());
      };
      const auto [got_stream, got] = add(tested());
      const auto [want_stream, want] = add(reference());
      EXPECT_TRUE(is_close(got_stream, want_stream, {}));
      EXPECT_TRUE(is_close(got, want, rounded_once(activation_type(), 64)));
    }
  });
}

TEST_P(Ops, NormJoinsNormedBranchesAndScalesTheStream) {
  for_each_norm([&](const Norm::Spec& spec, int rows, Layout layout) {
    const int channels = spec.weight.cols();
    const auto values = [&](int seed) {
      return norm_input(seed, rows, channels, activation_type());
    };
    for (const bool whole : {false, true}) {
      SCOPED_TRACE(whole ? "two branches and three reads" : "one branch and one read");
      const auto join = [&](Backend& backend) {
        const auto rms_norm = [&](int seed) {
          return backend.make<Norm>({.weight = random_weight(seed, 1, channels, -1, 0.5f),
                                     .epsilon = 1e-4f * seed,
                                     .weight_offset = 2});
        };
        const std::array norms{backend.make<Norm>(spec), rms_norm(7), rms_norm(8), rms_norm(9)};
        backend.finish_loading();
        const DType type = backend.traits().activation_type;
        const DeviceMatrix stream(backend, DType::kFloat32,
                                  random_table(4, rows, channels, DType::kFloat32), layout);
        const DeviceMatrix branch(backend, type, values(5), layout);
        const DeviceMatrix beside(backend, type, values(6), layout);
        const DeviceMatrix copy(backend, type, values(7), layout);
        Junction junction{.stream = stream.view(),
                          .branch = {branch.view(), norms[2].get()},
                          .scale = 0.625f,
                          .reads = {{{branch.view(), norms[0].get()}}}};
        if (whole) {
          junction.beside = {beside.view(), norms[3].get()};
          junction.reads[1] = {copy.view()};
          junction.reads[2] = {beside.view(), norms[2].get()};
        }
        EXPECT_EQ(norms[1]->join(junction).data, branch.view().data);
        return std::array{stream.read(), branch.read(), beside.read(), copy.read()};
      };
      const auto got = join(tested());
      const auto want = join(reference());
      // Up to four values of at most about 4 are rounded before the sum. In rows of a few channels,
      // a norm may magnify that.
      const double rounding = roundoff(activation_type()) + 8 * roundoff(DType::kFloat32);
      for (size_t i = 0; i < got.size(); ++i) {
        EXPECT_TRUE(is_close(got[i], want[i], {16 * rounding, 2 * rounding})) << "matrix " << i;
      }
    }
  });
}

TEST_P(Ops, NormJoinsAnExampleWorkedByHand) {
  const auto norm = [&](float weight) {
    return tested().make<Norm>({.weight = {std::vector(8, weight), 1, 8}, .epsilon = 0});
  };
  const std::array norms{norm(1), norm(2), norm(3), norm(4)};
  tested().finish_loading();
  const auto row = [](float value) { return Table{1, 8, std::vector(8, value)}; };
  const DeviceMatrix stream(tested(), DType::kFloat32, row(8));
  const DeviceMatrix branch(tested(), activation_type(), row(32));
  const DeviceMatrix beside(tested(), activation_type(), row(-0.5f));
  // The branches become 1 and -2, and their sum -3.
  norms[2]->join({.stream = stream.view(),
                  .branch = {branch.view(), norms[0].get()},
                  .beside = {beside.view(), norms[1].get()},
                  .scale = 0.5f,
                  .reads = {{{branch.view(), norms[3].get()}, {beside.view()}}}});
  EXPECT_TRUE(is_close(stream.read(), row(2.5f), {1e-5}));
  EXPECT_TRUE(is_close(branch.read(), row(4), {1e-5}));
  EXPECT_TRUE(is_close(beside.read(), row(2.5f), {1e-5}));
}

/// What a row op reads and what it updates.
struct RowOperands {
  Type from_type;
  Type to_type;
  Layout layout;
  Table from;
  Table to;

  Table after(Backend& backend, const std::function<void(Matrix from, Matrix to)>& run) const {
    const DeviceMatrix source(backend, dtype_of(from_type, backend), from, layout);
    const DeviceMatrix target(backend, dtype_of(to_type, backend), to, layout);
    backend.finish_loading();
    run(source.view(), target.view());
    return target.read();
  }
};

constexpr int kFromRows = 11;
constexpr int kToRows = 14;

void for_each_operands(Backend& tested, const std::function<void(const RowOperands&)>& check) {
  for (const Type from : kTypes) {
    for (const Type to : kTypes) {
      for (const auto& [cols, layout] : {std::pair(1, Layout::kContiguous),
                                         {72, Layout::kUnaligned},
                                         {131, Layout::kStrided},
                                         {1160, Layout::kContiguous}}) {
        SCOPED_TRACE(fmt::format("from {} to {}, cols={} {}", from, to, cols, layout));
        check({from, to, layout, random_table(1, kFromRows, cols, dtype_of(from, tested)),
               random_table(2, kToRows, cols, dtype_of(to, tested))});
      }
    }
  }
}

TEST_P(Ops, CopyRowsGathersScattersAndAdds) {
  const std::vector<int32_t> sources = {10, 0, 3, 3, 7, 1, 9, 10, 2};
  const std::vector<int32_t> targets = shuffled(1, kToRows);
  for_each_operands(tested(), [&](const RowOperands& operands) {
    for (int variant = 0; variant < 9; ++variant) {
      const bool gather = (variant & 1) != 0;
      const bool scatter = (variant & 2) != 0;
      const bool add = (variant & 4) != 0;
      const int count = variant == 8 ? 0 : std::ssize(sources);
      SCOPED_TRACE(
          fmt::format("gather={} scatter={} add={} count={}", gather, scatter, add, count));
      const auto copy = [&](Backend& backend) {
        const DeviceArray from_rows(backend, sources);
        const DeviceArray to_rows(backend, targets);
        return operands.after(backend, [&](Matrix from, Matrix to) {
          backend.run(CopyRows{from, gather ? from_rows.data() : nullptr, to,
                               scatter ? to_rows.data() : nullptr, count, add});
        });
      };
      ASSERT_TRUE(is_close(copy(tested()), copy(reference()),
                           rounded_once(dtype_of(operands.to_type, tested()), 1)));
    }
  });
}

TEST_P(Ops, BlendRowsAddsWeightedRows) {
  for_each_operands(tested(), [&](const RowOperands& operands) {
    for (const int taps : {1, 4, 17}) {
      SCOPED_TRACE(fmt::format("taps={}", taps));
      std::vector<int32_t> sources = shuffled(taps, kToRows * taps);
      for (int32_t& source : sources) source %= kFromRows;
      const Table shares = random_table(3, kToRows, taps, DType::kFloat32, 0, 1);
      const auto blend = [&](Backend& backend) {
        const DeviceArray rows(backend, sources);
        const DeviceArray weights(backend, shares.values);
        return operands.after(backend, [&](Matrix from, Matrix to) {
          backend.run(BlendRows{from, rows.data(), weights.data(), taps, to.row_range(0, 0)});
          backend.run(BlendRows{from, rows.data(), weights.data(), taps, to});
        });
      };
      ASSERT_TRUE(is_close(blend(tested()), blend(reference()),
                           rounded_once(dtype_of(operands.to_type, tested()), 4 * taps)));
    }
  });
}

TEST_P(Ops, ScaleRowsScalesClampsAndCaps) {
  for_each_operands(tested(), [&](const RowOperands& operands) {
    for (const ScaleRows& settings : {ScaleRows{.scale = -3},
                                      {.low = -0.5f, .high = 1},
                                      {.scale = 2, .high = 2.5f, .soft_cap = 1.5f}}) {
      const auto scale = [&](Backend& backend) {
        return operands.after(backend, [&](Matrix from, Matrix to) {
          ScaleRows op = settings;
          op.from = from;
          op.to = to.row_range(0, from.rows);
          backend.run(op);
        });
      };
      ASSERT_TRUE(is_close(scale(tested()), scale(reference()),
                           rounded_once(dtype_of(operands.to_type, tested()), 16)));
    }
  });
}

TEST_P(Ops, ScaleRowsWorksInPlaceAndKeepsNan) {
  const DeviceMatrix rows(tested(), DType::kFloat32, Table{1, 4, {-100, 15, 90, NAN}});
  tested().finish_loading();
  tested().run(ScaleRows{.from = rows.view(), .to = rows.view(), .low = -30, .soft_cap = 30});
  Table got = rows.read();
  EXPECT_TRUE(std::isnan(std::exchange(got.values[3], 0)));
  EXPECT_TRUE(is_close(got, {1, 4, {-22.847825f, 13.863515f, 29.851643f, 0}}, {2e-5}));
}

TEST_P(Ops, CutPatchesOrdersAndNormalizesPixels) {
  const CutPatches shapes[] = {
      {.frames = 1, .height = 1, .width = 1, .patch_size = 1},
      {.frames = 1, .height = 28, .width = 42, .patch_size = 14},
      {.frames = 1,
       .height = 64,
       .width = 96,
       .patch_size = 16,
       .temporal_size = 2,
       .merge_size = 2},
      {.frames = 5, .height = 18, .width = 9, .patch_size = 3, .temporal_size = 2, .merge_size = 3},
      {.frames = 2,
       .height = 12,
       .width = 24,
       .patch_size = 4,
       .merge_size = 3,
       .channels_last = true},
  };
  for (CutPatches op : shapes) {
    op.mean = {0.48f, 0.46f, 0.41f};
    op.deviation = {0.27f, 0.26f, 0.5f};
    std::vector<uint8_t> samples(op.frames * op.height * op.width * 3);
    for (size_t i = 0; i < samples.size(); ++i) samples[i] = random_bits(1, i);
    const int area = op.patch_size * op.patch_size;
    const int rows = ceil_div(op.frames, op.temporal_size) * op.height * op.width / area;
    for (const Type type : kTypes) {
      for (const Layout layout : kLayouts) {
        SCOPED_TRACE(fmt::format("{}x{}x{} {} {}", op.frames, op.height, op.width, type, layout));
        const auto cut = [&](Backend& backend) {
          const DeviceArray pixels(backend, samples);
          const DeviceMatrix to(backend, dtype_of(type, backend), rows, 3 * op.temporal_size * area,
                                layout);
          op.pixels = pixels.data();
          op.to = to.view();
          backend.finish_loading();
          backend.run(op);
          return to.read();
        };
        EXPECT_TRUE(
            is_close(cut(tested()), cut(reference()), rounded_once(dtype_of(type, tested()), 8)));
      }
    }
  }
}

// Each op reads what the one before wrote, and overwrites what the one before that read.
TEST_P(Ops, AChainOfOpsGivesTheSameBitsQueuedOrCapturedAsOneAtATime) {
  constexpr int kChannels = 512;
  constexpr int kRows = 3;
  Backend& backend = tested();
  const auto embedding = backend.make<Embedding>({.table = random_weight(1, 50, kChannels)});
  const auto norm = backend.make<Norm>(norm_spec(Norm::Kind::kRms, kChannels, false));
  const auto up = backend.make<Linear>({.weight = random_weight(2, 2048, kChannels, 0, 0.07f),
                                        .activation = Activation::kSilu,
                                        .gated = true,
                                        .max_rows = kRows});
  const auto down = backend.make<Linear>(
      {.weight = random_weight(3, kChannels, 1024, 0, 0.05f), .max_rows = kRows});
  backend.finish_loading();

  const DeviceArray<TokenId> ids(backend, kRows);
  DeviceMatrix stream(backend, DType::kFloat32, kRows, kChannels);
  const DeviceMatrix narrow(backend, activation_type(), kRows, kChannels);
  const DeviceMatrix wide(backend, activation_type(), kRows, 1024);
  std::vector<std::function<void()>> chain = {
      [&] { embedding->run(ids.data(), nullptr, stream.view()); },
      [&] { norm->run(stream.view(), narrow.view()); }};
  for (int layer = 0; layer < 4; ++layer) {
    chain.emplace_back([&] { up->run(narrow.view(), wide.view()); });
    chain.emplace_back([&] { down->run(wide.view(), narrow.view()); });
    chain.emplace_back([&] { norm->add_and_run(stream.view(), narrow.view(), narrow.view()); });
  }
  const auto enqueue = [&] {
    for (const auto& op : chain) op();
  };
  const std::unique_ptr<Graph> graph =
      backend.traits().uses_graphs ? backend.capture(enqueue) : nullptr;

  for (const std::vector<TokenId>& tokens : {std::vector{4, 49, 0}, std::vector{17, 17, 30}}) {
    backend.upload(ids.data(), tokens.data(), sizeof(TokenId) * kRows);
    Table want;
    for (const auto& op : chain) {
      op();
      want = stream.read();
    }
    stream.poison();
    enqueue();
    EXPECT_TRUE(is_close(stream.read(), want, {})) << "queued";
    if (!graph) continue;
    stream.poison();
    graph->launch();
    EXPECT_TRUE(is_close(stream.read(), want, {})) << "captured";
  }
}

}  // namespace
}  // namespace foveal
