// The gated delta rule, and the gate of rows that goes with it.

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <tuple>

#include "base/random.h"
#include "tests/backends/attention_rig.h"
#include "tests/backends/rounding_probe.h"

namespace foveal {
namespace {

struct DeltaHeads {
  int keys = 0;
  int values = 0;
  int key_size = 128;
  int value_size = 128;
  int taps = 4;

  int value_channels() const { return values * value_size; }
  int qkv_channels() const { return 2 * keys * key_size + value_channels(); }
};

/// One shape for the general kernels, and one for those made for Qwen3.5.
constexpr DeltaHeads kBothKindsOfHead[] = {{2, 4, 24, 40}, {1, 2}};

struct DeltaScenario {
  DeltaHeads heads;
  std::vector<Step> steps;
  Layout layout = Layout::kContiguous;
  float decay_log = -3;  // A token is remembered for about exp(-decay_log) more.
  float a_spread = 2;
  float b_mean = 0;
  bool repeats_one_token = false;
  bool captured = false;  // Steps of equal counts replay one graph, where there are graphs.
  int max_decode_tokens = 1;
  bool rounds = false;  // The output is rounded for a GEMM with FP8 activations too.
};

DeltaRule::Spec delta_spec(const DeltaScenario& scenario) {
  const DeltaHeads& heads = scenario.heads;
  // An epsilon near the outputs' mean square keeps the norm from hiding a wrong scale.
  DeltaRule::Spec spec{
      .key_heads = heads.keys,
      .value_heads = heads.values,
      .key_size = heads.key_size,
      .value_size = heads.value_size,
      .convolution = random_weight(1, heads.qkv_channels(), heads.taps, 0, 1),
      .decay_log = random_weight(2, 1, heads.values, scenario.decay_log, 1),
      .step_bias = random_weight(3, 1, heads.values, 0, 1),
      .output_norm = {.weight = random_weight(4, 1, heads.value_size, 1, 0.5f), .epsilon = 1e-4f},
      .max_decode_tokens = scenario.max_decode_tokens};
  for (const Step& step : scenario.steps) {
    int tokens = 0;
    for (const Chunk& chunk : step) tokens += chunk.tokens;
    spec.max_tokens = std::max(spec.max_tokens, tokens);
    spec.max_sequences = std::max<int>(spec.max_sequences, std::ssize(step));
  }
  return spec;
}

/// The columns of qkv, z, b and a, which are parts of one matrix as they are in a model.
Table delta_inputs(const DeltaScenario& scenario, uint64_t seed, int rows, DType dtype) {
  const DeltaHeads& heads = scenario.heads;
  const int first_gate = heads.qkv_channels() + heads.value_channels();
  Table table = random_table(seed, rows, round_up(first_gate + 2 * heads.values, 8), dtype);
  const Table b = random_table(seed + 100, rows, heads.values, dtype, scenario.b_mean, 3);
  const Table a = random_table(seed + 200, rows, heads.values, dtype, 0, scenario.a_spread);
  for (int row = 0; row < rows; ++row) {
    if (scenario.repeats_one_token && row > 0) {
      std::copy_n(table.row(0), 2 * heads.keys * heads.key_size, table.row(row));
    }
    std::copy_n(b.row(row), heads.values, table.row(row) + first_gate);
    std::copy_n(a.row(row), heads.values, table.row(row) + first_gate + heads.values);
  }
  return table;
}

/// One layer on one back end. Its pieces lie in shuffled order, three to a page with gaps between
/// them, in shuffled pages of an arena full of NaN.
class DeltaLayerRig {
 public:
  DeltaLayerRig(Backend& backend, const DeltaScenario& scenario)
      : backend_(backend),
        scenario_(scenario),
        spec_(delta_spec(scenario)),
        op_(backend.make<DeltaRule>(spec_)),
        slot_bytes_(round_up<size_t>(op_->piece_bytes(), 256) + kGapBytes),
        table_pages_(ceil_div(spec_.value_heads, kPagePieces)),
        page_order_(shuffled(1, sequence_count() * table_pages_)),
        arena_bytes_((1 + page_order_.size()) * kPagePieces * slot_bytes_),
        arena_(backend.allocate(arena_bytes_)),
        places_(backend, places()),
        array_size_(spec_.max_tokens + (spec_.max_sequences + 1) * (table_pages_ + kTableGroups)),
        arrays_(backend, 6 * array_size_) {
    if (scenario.rounds) probe_.emplace(backend, spec_.max_tokens, scenario.heads.value_channels());
    backend.finish_loading();
    backend.fill(arena_.get(), 0xff, arena_bytes_);
  }

  Table run(const Step& step, const Table& values, bool verifies = false) {
    DeviceBatch batch = upload(step);
    batch.verifies = verifies;
    if (verifies) batch.decode_sequences = batch.sequences;
    const std::tuple counts(batch.tokens, batch.sequences, batch.decode_sequences,
                            batch.max_query_tokens);
    if (counts != counts_) {
      counts_ = counts;
      const DType type = backend_.traits().activation_type;
      in_.emplace(backend_, type, values.rows, values.cols, scenario_.layout);
      out_.emplace(backend_, type, values.rows, scenario_.heads.value_channels(), scenario_.layout);
      if (scenario_.captured && backend_.traits().uses_graphs) {
        graph_ = backend_.capture([&] { enqueue(batch); });
      }
    }
    in_->write(values);
    out_->poison();
    graph_ ? graph_->launch() : enqueue(batch);
    in_->read();  // For its guards.
    return out_->read();
  }

  void reject(int sequence, int tokens) { lengths_[sequence] -= tokens; }

  void expect_gaps_untouched() {
    std::string arena(arena_bytes_, '\0');
    read_back(backend_, arena.data(), arena_.get(), arena.size());
    const std::string untouched(slot_bytes_ - op_->piece_bytes(), '\xff');
    for (size_t end = slot_bytes_; end <= arena.size(); end += slot_bytes_) {
      ASSERT_EQ(arena.compare(end - untouched.size(), untouched.size(), untouched), 0)
          << "a write past the piece that ends before byte " << end;
    }
  }

 private:
  static constexpr int kPagePieces = 3;
  static constexpr size_t kGapBytes = 256;
  static constexpr int kTableGroups = 2;  // The layer is in the last; the other has scratch pages.

  int sequence_count() const {
    int count = 0;
    for (const Step& step : scenario_.steps) {
      for (const Chunk& chunk : step) count = std::max(count, chunk.sequence + 1);
    }
    return count;
  }

  std::vector<StatePages::Place> places() const {
    std::vector<StatePages::Place> places;
    for (const int slot : shuffled(2, spec_.value_heads)) {
      places.push_back(
          {slot / kPagePieces, static_cast<uint32_t>(slot % kPagePieces * slot_bytes_)});
    }
    return places;
  }

  DeviceBatch upload(const Step& step) {
    DeviceBatch batch{.groups = kTableGroups};
    std::vector<int32_t> starts = {0};
    std::vector<int32_t> lengths;
    std::vector<int32_t> tables;
    std::vector<PageId> pages(table_pages_, kScratchPage);
    std::vector<int32_t> sequences;
    std::vector<int32_t> indices;
    for (const Chunk& chunk : step) {
      const bool padding = chunk.sequence == kPadding;
      lengths.push_back(padding ? chunk.tokens : (lengths_[chunk.sequence] += chunk.tokens));
      for (int i = 0; i < chunk.tokens; ++i) {
        sequences.push_back(batch.sequences);
        indices.push_back(lengths.back() - chunk.tokens + i);
      }
      tables.push_back(0);
      tables.push_back(std::ssize(pages));
      for (int i = 0; i < table_pages_; ++i) {
        pages.push_back(padding ? kScratchPage
                                : 1 + page_order_[chunk.sequence * table_pages_ + i]);
      }
      if (chunk.tokens == 1 && batch.decode_sequences == batch.sequences) ++batch.decode_sequences;
      ++batch.sequences;
      batch.tokens += chunk.tokens;
      starts.push_back(batch.tokens);
      batch.max_query_tokens = std::max(batch.max_query_tokens, chunk.tokens);
    }

    int placed = 0;
    const auto place = [&](const std::vector<int32_t>& values) {
      int32_t* array = arrays_.data() + placed++ * array_size_;
      if (!values.empty()) backend_.upload(array, values.data(), values.size() * sizeof(int32_t));
      return array;
    };
    batch.query_starts = place(starts);
    batch.context_lengths = place(lengths);
    batch.table_starts = place(tables);
    batch.pages = place(pages);
    batch.token_sequences = place(sequences);
    batch.token_indices = place(indices);
    return batch;
  }

  void enqueue(const DeviceBatch& batch) {
    int taken = 0;
    const auto take = [&](int count) {
      taken += count;
      return in_->view().col_range(taken - count, count);
    };
    const DeltaHeads& heads = scenario_.heads;
    const Matrix out = op_->run_and_round(
        batch, {arena_.get(), kPagePieces * slot_bytes_, kTableGroups - 1, places_.data()},
        {.qkv = take(heads.qkv_channels()),
         .z = take(heads.value_channels()),
         .b = take(heads.values),
         .a = take(heads.values)},
        out_->view());
    if (probe_) {
      EXPECT_EQ(probe_->check(out), backend_.traits().fp8_activations);
    }
  }

  Backend& backend_;
  const DeltaScenario& scenario_;
  DeltaRule::Spec spec_;
  std::unique_ptr<DeltaRule> op_;
  size_t slot_bytes_;
  int table_pages_;
  std::vector<int32_t> page_order_;
  size_t arena_bytes_;
  Buffer arena_;
  DeviceArray<StatePages::Place> places_;
  size_t array_size_;
  DeviceArray<int32_t> arrays_;
  std::map<int, int> lengths_;
  std::tuple<int, int, int, int> counts_{-1, -1, -1, -1};
  std::optional<DeviceMatrix> in_;
  std::optional<DeviceMatrix> out_;
  std::unique_ptr<Graph> graph_;
  std::optional<RoundingProbe> probe_;
};

/// Outputs are of about 1. Where heads of 128 go through tensor cores, an output passes about six
/// roundings to `dtype` and is then multiplied by a gate of up to 2.2; the worst of a million stays
/// within 16 roundoffs. Elsewhere only the result is rounded.
Tolerance delta_tolerance(const DeltaHeads& heads, DType dtype) {
  const bool tensor_cores = heads.key_size == 128 && heads.value_size == 128;
  const double noise = 1024 * roundoff(DType::kFloat32);
  return {.absolute = noise + (tensor_cores ? 16 * roundoff(dtype) : 0),
          .relative = noise + roundoff(dtype)};
}

void check_delta_rule(Backend& tested, Backend& reference, const DeltaScenario& scenario) {
  const DeltaHeads& heads = scenario.heads;
  SCOPED_TRACE(fmt::format("heads={}/{} sizes={}/{} taps={} {} decay_log={}", heads.keys,
                           heads.values, heads.key_size, heads.value_size, heads.taps,
                           scenario.layout, scenario.decay_log));
  const DType dtype = tested.traits().activation_type;
  DeltaLayerRig tested_layer(tested, scenario);
  DeltaLayerRig reference_layer(reference, scenario);
  for (size_t index = 0; index < scenario.steps.size(); ++index) {
    SCOPED_TRACE(fmt::format("step {}", index));
    const Step& step = scenario.steps[index];
    std::vector<bool> padding;
    for (const Chunk& chunk : step) {
      padding.insert(padding.end(), chunk.tokens, chunk.sequence == kPadding);
    }
    const Table inputs = delta_inputs(scenario, index, std::ssize(padding), dtype);
    Table got = tested_layer.run(step, inputs);
    const Table want = reference_layer.run(step, inputs);
    for (int row = 0; row < got.rows; ++row) {
      if (padding[row]) std::copy_n(want.row(row), want.cols, got.row(row));
    }
    ASSERT_TRUE(is_close(got, want, delta_tolerance(heads, dtype)));
  }
  tested_layer.expect_gaps_untouched();
}

TEST_P(Ops, DeltaRuleTakesAnyHeadsInAnyLayout) {
  const std::vector<Step> steps = {{{0, 1}, {1, 9}}, {}, {{1, 1}, {0, 2}}, {{0, 1}, {1, 1}}};
  for (const DeltaHeads& heads : {DeltaHeads{1, 1, 1, 1},
                                  {3, 3, 7, 5, 1},
                                  {2, 10, 16, 65, 2},
                                  {1, 2, 256, 256, 5},
                                  {1, 1, 128, 64},
                                  {1, 1, 128, 128, 3},
                                  {1, 3}}) {
    for (const Layout layout : kLayouts) {
      check_delta_rule(tested(), reference(), {.heads = heads, .steps = steps, .layout = layout});
    }
  }
}

TEST_P(Ops, DeltaRuleTakesThePublishedHeads) {
  for (const int value_heads : {16, 32, 48, 64}) {
    check_delta_rule(tested(), reference(),
                     {.heads = {16, value_heads}, .steps = {{{0, 4}}, {{0, 1}, {1, 2}}}});
  }
}

TEST_P(Ops, DeltaRuleLeavesTheStateAfterAPromptOfAnyLength) {
  Step prompts;
  Step next_tokens;
  for (const int tokens : {1, 2, 3, 24, 63, 64, 65, 331}) {
    const int sequence = std::ssize(prompts);
    prompts.push_back({sequence, tokens});
    next_tokens.push_back({sequence, 1});
  }
  for (const DeltaHeads& heads : kBothKindsOfHead) {
    check_delta_rule(tested(), reference(), {.heads = heads, .steps = {prompts, next_tokens}});
  }
}

TEST_P(Ops, DeltaRuleContinuesSequencesInMixedBatches) {
  const std::vector<Step> steps = {{{0, 1}, {1, 2}, {2, 70}},
                                   {{2, 1}, {kPadding}, {kPadding}, {0, 2}, {3, 1}, {1, 130}},
                                   {{1, 1}, {3, 1}, {2, 2}, {0, 1}},
                                   {{0, 64}, {2, 3}, {3, 17}},
                                   {{3, 1}, {2, 1}, {1, 1}, {0, 1}}};
  for (const DeltaHeads& heads : {kBothKindsOfHead[0], {2, 4}}) {
    check_delta_rule(tested(), reference(),
                     {.heads = heads, .steps = steps, .layout = Layout::kStrided});
  }
}

TEST_P(Ops, DeltaRuleContinuesAPromptAfterAnyNumberOfDecodedTokens) {
  constexpr int kSequences = 15;
  std::vector<Step> steps(kSequences + 2);
  for (int sequence = 0; sequence < kSequences; ++sequence) {
    for (int step = kSequences - sequence; step < kSequences; ++step) {
      steps[step].push_back({sequence, 1});
    }
    steps[kSequences].push_back({sequence, 2 + sequence % 3});
    steps[kSequences + 1].push_back({sequence, 1});
  }
  for (const Layout layout : kLayouts) {
    check_delta_rule(tested(), reference(), {.heads = {1, 2}, .steps = steps, .layout = layout});
  }
}

// The reference sees only the accepted tokens of each step.
TEST_P(Ops, DeltaRuleResumesAfterAnyVerifiedToken) {
  const DType dtype = activation_type();
  for (const DeltaHeads& heads : kBothKindsOfHead) {
    const DeltaScenario scenario{.heads = heads,
                                 .steps = {{{0, 16}, {1, 16}, {2, 16}, {kPadding}}},
                                 .max_decode_tokens = 16};
    DeltaLayerRig tested_layer(tested(), scenario);
    DeltaLayerRig reference_layer(reference(), scenario);
    for (int index = 0; index < 24; ++index) {
      SCOPED_TRACE(fmt::format("size {}, step {}", heads.key_size, index));
      const bool verifies = index % 7 != 4;
      Step offered;
      Step accepted;
      std::vector<int> kept;
      int rows = 0;
      for (int sequence = 0; sequence < 3; ++sequence) {
        const uint64_t bits = random_bits(sequence, index);
        const int tokens = 1 + static_cast<int>(bits % (sequence == 0 ? 3 : 16));
        const int count = verifies ? 1 + static_cast<int>((bits >> 8) % tokens) : tokens;
        offered.push_back({sequence, tokens});
        accepted.push_back({sequence, count});
        for (int i = 0; i < count; ++i) kept.push_back(rows + i);
        rows += tokens;
      }
      if (verifies) offered.push_back({kPadding, 0});
      const auto kept_rows = [&](const Table& all) {
        Table some{static_cast<int>(kept.size()), all.cols};
        for (const int row : kept)
          some.values.insert(some.values.end(), all.row(row), all.row(row + 1));
        return some;
      };
      const Table inputs = delta_inputs(scenario, index, rows, dtype);
      ASSERT_TRUE(is_close(kept_rows(tested_layer.run(offered, inputs, verifies)),
                           reference_layer.run(accepted, kept_rows(inputs)),
                           delta_tolerance(heads, dtype)));
      for (int i = 0; i < 3; ++i) tested_layer.reject(i, offered[i].tokens - accepted[i].tokens);
    }
    tested_layer.expect_gaps_untouched();
  }
}

TEST_P(Ops, DeltaRuleCarriesLongPromptsAndRoundsAsTheNextGemmWould) {
  const std::vector<Step> steps = {{{0, 1}, {1, 600}, {2, 7}}, {{1, 1}, {2, 1}}, {{2, 1}, {1, 70}}};
  check_delta_rule(tested(), reference(), {.heads = {1, 3}, .steps = steps, .rounds = true});
}

TEST_P(Ops, DeltaRuleTakesManyShortPromptsAtOnce) {
  Step prompts;
  for (int sequence = 0; sequence < 35; ++sequence) {
    prompts.push_back({sequence, sequence == 20 ? 66 : 2 + sequence % 3});
  }
  check_delta_rule(tested(), reference(), {.heads = {1, 1}, .steps = {prompts, prompts}});
}

TEST_P(Ops, DeltaRuleHoldsUnderStrongAndWeakDecay) {
  const std::vector<Step> steps = {{{0, 140}}, {{0, 1}}};
  for (const DeltaHeads& heads : kBothKindsOfHead) {
    check_delta_rule(tested(), reference(), {.heads = heads, .steps = steps, .decay_log = -12});
    check_delta_rule(tested(), reference(),
                     {.heads = heads, .steps = steps, .decay_log = 3, .a_spread = 120});
  }
}

TEST_P(Ops, DeltaRuleHoldsWhenEveryKeyIsTheSame) {
  check_delta_rule(tested(), reference(),
                   {.heads = {1, 2},
                    .steps = {{{0, 140}}, {{0, 1}}},
                    .decay_log = -12,
                    .b_mean = 3,
                    .repeats_one_token = true});
}

TEST_P(Ops, DeltaRuleReplaysAGraphForOtherSequences) {
  const std::vector<Step> steps = {{{0, 1}, {1, 5}, {2, 66}},
                                   {{1, 1}, {0, 66}, {3, 5}},
                                   {{0, 1}, {1, 1}, {kPadding}, {kPadding}},
                                   {{3, 1}, {4, 1}, {2, 1}, {0, 1}},
                                   {{4, 1}, {0, 1}, {1, 1}, {kPadding}}};
  for (const DeltaHeads& heads : kBothKindsOfHead) {
    check_delta_rule(tested(), reference(), {.heads = heads, .steps = steps, .captured = true});
  }
}

/// `to` after the op. Without `gates`, it is its own.
Table gated_rows(Backend& backend, GateRows::Gate gate, const Table& to, const Table* gates,
                 bool float32, Layout layout) {
  const DType type = backend.traits().activation_type;
  const DeviceMatrix target(backend, float32 ? DType::kFloat32 : type, to, layout);
  const DeviceMatrix source(backend, type, gates != nullptr ? *gates : to, layout);
  backend.finish_loading();
  backend.run(GateRows{(gates != nullptr ? source : target).view(), target.view(), gate});
  return target.read();
}

TEST_P(Ops, GateRowsAppliesEachGateAlsoInPlace) {
  for (const auto gate : {GateRows::Gate::kSigmoid, GateRows::Gate::kNormalDistribution,
                          GateRows::Gate::kGeluTanh, GateRows::Gate::kIdentity}) {
    for (const auto& [rows, cols, spread, layout] : {std::tuple(0, 8, 4.0f, Layout::kContiguous),
                                                     {3, 1, 4.0f, Layout::kContiguous},
                                                     {5, 131, 200.0f, Layout::kUnaligned},
                                                     {17, 1160, 4.0f, Layout::kStrided}}) {
      const Table to = random_table(1, rows, cols, activation_type());
      const Table gates = random_table(2, rows, cols, activation_type(), 0, spread);
      for (int variant = 0; variant < 4; ++variant) {
        const bool float32 = (variant & 1) != 0;
        const Table* source = (variant & 2) != 0 ? &gates : nullptr;
        SCOPED_TRACE(fmt::format("{}x{} float32={} in_place={}", rows, cols, float32, !source));
        const double noise = 16 * roundoff(DType::kFloat32);
        EXPECT_TRUE(is_close(gated_rows(tested(), gate, to, source, float32, layout),
                             gated_rows(reference(), gate, to, source, float32, layout),
                             {noise, noise + (float32 ? 0 : roundoff(activation_type()))}));
      }
    }
  }
}

TEST_P(Ops, GateRowsGivesTheTabulatedValues) {
  const Table x{1, 3, {-1, 0, 2}};
  const auto gated = [&](GateRows::Gate gate) {
    return gated_rows(tested(), gate, x, nullptr, true, Layout::kContiguous);
  };
  EXPECT_TRUE(
      is_close(gated(GateRows::Gate::kSigmoid), {1, 3, {-0.2689414f, 0, 1.7615942f}}, {1e-6}));
  EXPECT_TRUE(is_close(gated(GateRows::Gate::kNormalDistribution),
                       {1, 3, {-0.1586553f, 0, 1.9544997f}}, {1e-6}));
}

}  // namespace
}  // namespace foveal
