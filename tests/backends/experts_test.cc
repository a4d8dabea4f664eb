#include <algorithm>

#include "backends/cpu/cpu_backend.h"
#include "backends/reference/reference_backend.h"
#include "ops/random_matrix.h"
#include "tests/backends/weighted_ops.h"

namespace foveal {
namespace {

struct MoeCase {
  int experts = 8;
  int active = 2;
  int channels = 128;
  int width = 128;
  bool fp8 = false;
  bool shared = false;
  bool renormalize = true;
  Activation activation = Activation::kSilu;
  Layout layout = Layout::kContiguous;
  bool in_place = false;
  bool routed_apart = false;  // The experts' inputs are the negatives of the router's.
  std::vector<int> row_counts = {1, 9, 65};
};

Experts::Expert random_expert(int index, const MoeCase& moe) {
  const auto weight = [&](int seed, int rows, int cols) {
    return moe.fp8 ? fp8_weight(seed, rows, cols) : unit_weight(seed, rows, cols);
  };
  return {weight(10 + 2 * index, 2 * moe.width, moe.channels),
          weight(11 + 2 * index, moe.channels, moe.width)};
}

Experts::Spec spec_of(const MoeCase& moe) {
  Experts::Spec spec{.router = unit_weight(1, moe.experts, moe.channels),
                     .active = moe.active,
                     .renormalize = moe.renormalize,
                     .activation = moe.activation,
                     .max_rows = moe.row_counts.back()};
  for (int i = 0; i < moe.experts; ++i) spec.routed.push_back(random_expert(i, moe));
  if (moe.shared) {
    spec.shared_gate = unit_weight(2, 1, moe.channels);
    spec.shared = random_expert(moe.experts, moe);
  }
  return spec;
}

/// The last channel of every input is 1, so the last column of a router is its bias.
Weight with_bias(const Weight& router, const std::function<float(int)>& bias) {
  std::vector<float> values = router.to_floats(DType::kFloat32);
  for (int row = 0; row < router.rows(); ++row) values[(row + 1) * router.cols() - 1] = bias(row);
  return {values, router.rows(), router.cols()};
}

/// `weight` in a file that holds it as [inputs, outputs].
Weight in_file_transposed(const Weight& weight) {
  return in_file(weight.transposed(), DType::kBFloat16).transposed();
}

/// Whether the rounding of float32 sums cannot change which of these logits are chosen.
bool routes_clearly(const float* logits, int experts, int active) {
  std::vector<float> ranked(logits, logits + experts);
  std::nth_element(ranked.begin(), ranked.end() - active, ranked.end());
  const float last_chosen = ranked[experts - active];
  for (int i = 0; i < experts; ++i) {
    if (logits[i] != last_chosen && std::fabs(logits[i] - last_chosen) < 2e-3f) return false;
  }
  return true;
}

Table run_experts(Backend& backend, const Experts& op, const Table& in, const MoeCase& moe) {
  const DType type = backend.traits().activation_type;
  const DeviceMatrix input(backend, type, in, moe.layout);
  const DeviceMatrix output(backend, type, in.rows, in.cols, moe.layout);
  const DeviceMatrix& written = moe.in_place ? input : output;
  if (moe.routed_apart) {
    Table negative = in;
    for (float& value : negative.values) value = -value;
    const DeviceMatrix own(backend, type, negative, moe.layout);
    op.route_and_run(input.view(), own.view(), written.view());
    return written.read();
  }
  op.run(input.view(), written.view());
  return written.read();
}

/// An op under test, with inputs for it and the reference's outputs.
class Trial {
 public:
  Trial(Backend& tested, Backend& reference, const MoeCase& moe, const Experts::Spec& spec)
      : tested_(tested), moe_(moe), op_(tested.make<Experts>(spec)) {
    tested.finish_loading();
    choose_inputs(reference, spec);
    want_ = run_experts(reference, *reference.make<Experts>(spec), in_, moe);
    size_ = root_mean_square(want_.row(0), want_.rows * want_.cols);
  }

  const Experts& op() const { return *op_; }
  const Table& in() const { return in_; }

  /// `got` holds the outputs of the inputs from row `first` on.
  testing::AssertionResult is_right(const Table& got, int first) const {
    std::vector<Tolerance> tolerances;
    for (int row = first; row < first + got.rows; ++row) {
      // The error of a logit grows with its size, and becomes a relative error of its weight.
      const int terms = moe_.channels + moe_.width + static_cast<int>(8 * largest_logit_);
      tolerances.push_back(
          rounding_tolerance(std::max(size_, root_mean_square(want_.row(row), want_.cols)), terms,
                             tested_.traits().activation_type));
    }
    return is_close(got, want_.row_range(first, got.rows), want_.cols, tolerances);
  }

  void check_row_counts() const {
    for (const int rows : moe_.row_counts) {
      const int first = in_.rows - rows;  // So that no run's leftovers are right for the next.
      ASSERT_TRUE(is_right(run_experts(tested_, *op_, in_.row_range(first, rows), moe_), first))
          << fmt::format(
                 "rows={} experts={} active={} channels={} width={} fp8={} shared={} "
                 "renormalize={} in_place={} {}",
                 rows, moe_.experts, moe_.active, moe_.channels, moe_.width, moe_.fp8, moe_.shared,
                 moe_.renormalize, moe_.in_place, moe_.layout);
    }
  }

 private:
  void choose_inputs(Backend& reference, const Experts::Spec& spec) {
    const int cols = moe_.channels;
    Table drawn =
        random_table(3, spec.max_rows * 3 / 2 + 8, cols, tested_.traits().activation_type);
    for (int row = 0; row < drawn.rows; ++row) drawn.row(row)[cols - 1] = 1;
    const DeviceMatrix input(reference, DType::kFloat32, drawn);
    const DeviceMatrix output(reference, DType::kFloat32, drawn.rows, moe_.experts);
    reference.make<Linear>({.weight = spec.router, .max_rows = drawn.rows})
        ->run(input.view(), output.view());
    const Table logits = output.read();
    for (const float logit : logits.values) {
      largest_logit_ = std::fmax(largest_logit_, std::fabs(logit));
    }

    in_.cols = cols;
    for (int row = 0; row < drawn.rows && in_.rows < spec.max_rows; ++row) {
      if (!routes_clearly(logits.row(row), logits.cols, spec.active)) continue;
      in_.values.insert(in_.values.end(), drawn.row(row), drawn.row(row + 1));
      ++in_.rows;
    }
    if (in_.rows < spec.max_rows) throw std::runtime_error("too few inputs route clearly");
  }

  Backend& tested_;
  MoeCase moe_;
  std::unique_ptr<Experts> op_;
  Table in_;
  Table want_;
  double size_ = 0;
  float largest_logit_ = 0;
};

/// Checks `moe` both unquantized and in FP8, after any `change` to its spec.
void check_both(Backend& tested, Backend& reference, MoeCase moe,
                const std::function<void(Experts::Spec&)>& change = nullptr) {
  for (const bool fp8 : {false, true}) {
    moe.fp8 = fp8;
    Experts::Spec spec = spec_of(moe);
    if (change) change(spec);
    Trial(tested, reference, moe, spec).check_row_counts();
  }
}

TEST_P(Ops, FourBitExpertsTakeAnyRowCountAndWidth) {
  for (const WeightFormat& format :
       {WeightFormat::int4(32, WeightFormat::Scale::kFloat16, true), WeightFormat::nvfp4()}) {
    for (const auto& [channels, width] : {std::pair(384, 128), {160, 96}}) {
      const MoeCase moe{.channels = channels,
                        .width = width,
                        .shared = width == 128,
                        .row_counts = {1, 2, 9, 20, 40, 100, 300}};
      Experts::Spec spec = spec_of(moe);
      uint64_t seed = 10;
      const auto quantize = [&](Experts::Expert& expert) {
        for (Weight* weight : {&expert.gate_and_up, &expert.down}) {
          const float spread = kUnitSpread / std::sqrt(static_cast<float>(weight->cols()));
          *weight = random_matrix(format, ++seed, weight->rows(), weight->cols(), spread);
        }
      };
      std::ranges::for_each(spec.routed, quantize);
      if (moe.shared) quantize(spec.shared);
      SCOPED_TRACE(format.describe());
      Trial(tested(), reference(), moe, spec).check_row_counts();
    }
  }
}

TEST(ReferenceExperts, MatchAnExampleWorkedByHand) {
  const auto column = [](const std::vector<float>& values) {
    return Weight(values, std::ssize(values), 1);
  };
  const auto times = [&](float factor) {
    return Experts::Expert{column({1, 1}), column({factor})};
  };
  const std::unique_ptr<Backend> backend = make_reference_backend(DType::kFloat32, 16);
  const float ln2 = std::log(2.0f);
  for (const bool renormalize : {false, true}) {
    // An input of 2 gives odds of 4, 1, 16 and 4, a shared weight of 4/5, and 4 inside each expert.
    const auto op =
        backend->make<Experts>({.router = column({ln2, 0, 2 * ln2, ln2}),
                                .routed = {times(1), times(10), times(100), times(1000)},
                                .active = 2,
                                .renormalize = renormalize,
                                .shared_gate = column({ln2}),
                                .shared = times(5),
                                .activation = Activation::kNone,
                                .max_rows = 1});
    EXPECT_NEAR(run_experts(*backend, *op, {1, 1, {2}}, {}).values[0],
                4 * ((4 * 1 + 16 * 100) / (renormalize ? 20.0 : 25.0) + 0.8 * 5), 1e-3);
  }
}

TEST(CpuExperts, BitsDoNotDependOnOtherTokensOrThreads) {
  const Table in = random_table(3, 200, 256, DType::kFloat32);
  for (const bool fp8 : {false, true}) {
    const MoeCase moe{.channels = 256, .fp8 = fp8, .shared = true, .row_counts = {in.rows}};
    const auto mix = [&](int threads, int rows) {
      const auto backend = make_cpu_backend({.model_type = DType::kBFloat16, .threads = threads});
      const auto op = backend->make<Experts>(spec_of(moe));
      return run_experts(*backend, *op, in.row_range(0, rows), moe);
    };
    const Table whole = mix(1, in.rows);
    for (const int rows : {1, 7, 40}) {
      EXPECT_TRUE(is_close(mix(5, rows), whole.row_range(0, rows), {})) << rows << " rows";
    }
  }
}

TEST_P(Ops, ExpertsTakeAnyRowCount) {
  check_both(
      tested(), reference(),
      {.channels = 256, .shared = true, .row_counts = {0, 1, 2, 3, 8, 9, 17, 33, 64, 65, 300}});
}

TEST_P(Ops, ExpertsTakeScalesAndARouterWithItsOwnInput) {
  const MoeCase moe{
      .activation = Activation::kGeluTanh, .routed_apart = true, .row_counts = {1, 2, 9, 65}};
  check_both(tested(), reference(), moe, [](Experts::Spec& spec) {
    spec.router_scale = 0.25f;
    spec.expert_scales = random_weight(5, 1, spec.router.rows(), 1, 0.75f);
  });
}

TEST_P(Ops, ExpertsTakeLongPrompts) {
  check_both(tested(), reference(), {.experts = 3, .row_counts = {1100}});
}

TEST_P(Ops, ExpertsTakeThousandsOfRowsOrHundredsOfExperts) {
  for (const MoeCase& moe :
       {MoeCase{.channels = 16, .width = 8, .shared = true, .in_place = true, .row_counts = {8200}},
        MoeCase{.experts = 512,
                .active = 10,
                .channels = 64,
                .width = 8,
                .shared = true,
                .row_counts = {1, 9, 300}}}) {
    Trial(tested(), reference(), moe, spec_of(moe)).check_row_counts();
  }
}

TEST_P(Ops, ExpertsComeInAnyNumber) {
  for (const auto& [experts, active] : {std::pair(3, 1), {3, 2}, {8, 8}, {20, 16}, {20, 17}}) {
    check_both(tested(), reference(), {.experts = experts, .active = active});
  }
  check_both(tested(), reference(), {.experts = 128, .active = 8, .row_counts = {1, 4, 33, 130}});
  check_both(tested(), reference(),
             {.experts = 256, .active = 8, .shared = true, .row_counts = {1, 4, 33, 130}});
}

TEST_P(Ops, ExpertsMayHaveASharedOneAndMayRenormalize) {
  for (const bool shared : {false, true}) {
    for (const bool renormalize : {false, true}) {
      check_both(tested(), reference(), {.shared = shared, .renormalize = renormalize});
    }
  }
}

TEST_P(Ops, UnquantizedExpertsTakeAnyWidth) {
  for (const auto& [channels, width] : {std::pair(64, 32), {72, 40}, {67, 21}, {200, 145}}) {
    const MoeCase moe{.channels = channels,
                      .width = width,
                      .shared = true,
                      .activation = width == 40 ? Activation::kGeluTanh : Activation::kSilu};
    Trial(tested(), reference(), moe, spec_of(moe)).check_row_counts();
  }
}

TEST_P(Ops, ExpertsTakeTheWidthsOfRealModels) {
  check_both(tested(), reference(),
             {.experts = 3, .channels = 2048, .width = 768, .row_counts = {1, 2, 20}});
}

TEST_P(Ops, ExpertsRunInPlaceAndOnAnyView) {
  for (const Layout layout : kLayouts) {
    check_both(tested(), reference(),
               {.shared = true, .layout = layout, .in_place = layout != Layout::kStrided});
  }
}

TEST_P(Ops, ExpertsLoadFromEveryLayoutOnDisk) {
  check_both(tested(), reference(), {.experts = 3, .channels = 384}, [](Experts::Spec& spec) {
    const auto stored = [](const Weight& weight) { return in_file(weight, DType::kBFloat16); };
    std::vector<Experts::Expert>& experts = spec.routed;
    const Weight halves[] = {stored(experts[0].gate_and_up.row_range(0, 128)),
                             stored(experts[0].gate_and_up.row_range(128, 128))};
    experts[0] = {Weight::stacked(halves), stored(experts[0].down)};
    experts[1] = {in_file_transposed(experts[1].gate_and_up), in_file_transposed(experts[1].down)};
    experts[2] = {stored(experts[2].gate_and_up), stored(experts[2].down)};
  });
}

TEST_P(Ops, TallTransposedExpertsLoad) {
  check_both(tested(), reference(), {.experts = 2, .width = 1152, .row_counts = {3}},
             [](Experts::Spec& spec) {
               for (Experts::Expert& expert : spec.routed) {
                 expert = {in_file_transposed(expert.gate_and_up), in_file_transposed(expert.down)};
               }
             });
}

TEST_P(Ops, ExpertsRouteWhenEveryLogitIsNegative) {
  for (const bool renormalize : {false, true}) {
    check_both(tested(), reference(), {.experts = 11, .renormalize = renormalize},
               [](Experts::Spec& spec) {
                 spec.router = with_bias(spec.router, [](int) { return -120.0f; });
               });
  }
}

TEST_P(Ops, TheLowestExpertWinsATie) {
  for (const int distinct : {1, 13}) {
    check_both(tested(), reference(), {.experts = 39}, [&](Experts::Spec& spec) {
      const std::vector<Weight> copies(39 / distinct, spec.router.row_range(0, distinct));
      spec.router = Weight::stacked(copies);
    });
  }
}

TEST_P(Ops, OneExpertMayTakeEveryToken) {
  check_both(tested(), reference(), {.active = 1, .row_counts = {8, 64, 300}},
             [](Experts::Spec& spec) {
               spec.router = with_bias(spec.router, [](int i) { return i == 5 ? 100.0f : 0.0f; });
             });
}

TEST_P(Ops, AnExpertWithScalesNearZeroAddsNothing) {
  const MoeCase moe{.experts = 3, .fp8 = true, .shared = true};
  for (const float tiny : {4e-20f, 0.0f}) {
    const auto factor = [&](int, int) { return tiny; };
    Experts::Spec spec = spec_of(moe);
    spec.routed[1] = {fp8_weight(1, 256, 128, factor), fp8_weight(2, 128, 128, factor)};
    Trial(tested(), reference(), moe, spec).check_row_counts();
  }
}

TEST_P(Ops, ARowThatIsNotFiniteHarmsNoOtherInExperts) {
  for (const bool fp8 : {false, true}) {
    const MoeCase moe{.fp8 = fp8, .shared = fp8, .row_counts = {2, 3, 70}};
    const Trial trial(tested(), reference(), moe, spec_of(moe));
    for (const int rows : moe.row_counts) {
      for (const float bad : {NAN, INFINITY}) {
        SCOPED_TRACE(fmt::format("fp8={} rows={} with {}", fp8, rows, bad));
        Table in = trial.in().row_range(0, rows);
        in.row(1)[5] = bad;
        const Table got = run_experts(tested(), trial.op(), in, moe);
        EXPECT_TRUE(trial.is_right(got.row_range(0, 1), 0));
        EXPECT_TRUE(std::none_of(got.row(1), got.row(2), [](float x) { return std::isfinite(x); }));
        EXPECT_TRUE(trial.is_right(got.row_range(2, rows - 2), 2));
      }
    }
    trial.check_row_counts();
  }
}

TEST_P(Ops, CapturedExpertsRouteNewInputsAndRepeatTheirBits) {
  std::vector<Trial> trials;  // No op can be made once a graph is captured.
  for (const bool fp8 : {false, true}) {
    const MoeCase moe{.active = 3, .fp8 = fp8, .shared = true, .row_counts = {128}};
    trials.emplace_back(tested(), reference(), moe, spec_of(moe));
  }
  for (const bool fp8 : {false, true}) {
    const Trial& trial = trials[fp8 ? 1 : 0];
    for (const int rows : {1, 8, 64}) {
      SCOPED_TRACE(fmt::format("fp8={} rows={}", fp8, rows));
      DeviceMatrix in(tested(), activation_type(), trial.in().row_range(0, rows));
      DeviceMatrix out(tested(), activation_type(), rows, trial.in().cols);
      const auto enqueue = [&] { trial.op().run(in.view(), out.view()); };
      const auto graph = tested().traits().uses_graphs ? tested().capture(enqueue) : nullptr;
      for (const int first : {rows, 0}) {
        in.write(trial.in().row_range(first, rows));
        graph ? graph->launch() : enqueue();
        const Table got = out.read();
        EXPECT_TRUE(trial.is_right(got, first));
        out.poison();
        enqueue();
        EXPECT_TRUE(is_close(out.read(), got, {}));
      }
    }
  }
}

}  // namespace
}  // namespace foveal
