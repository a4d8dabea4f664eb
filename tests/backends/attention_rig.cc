#include "tests/backends/attention_rig.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

#include "tests/backends/rounding_probe.h"

namespace foveal {
namespace {

constexpr int kGroups = 2;  // The layer is in the last; the other's tables are all kScratchPage.
constexpr size_t kOtherLayerBytes = 256;  // In each page, on either side of this layer's share.

Position position_of(int first, int index) {
  return {first + index, first + index * 7 % 61, first + index / 3};
}

std::string describe(const Heads& heads, const Rope& rope, Layout layout) {
  return fmt::format("heads={}/{} size={} rope_pairs={} adjacent={} {}", heads.query,
                     heads.key_value, heads.size, rope.frequencies.size(),
                     rope.pairing == Rope::Pairing::kAdjacent, layout);
}

double root_mean_square(const float* values, int count) {
  double squares = 0;
  for (int i = 0; i < count; ++i) squares += values[i] * values[i];
  return std::sqrt(squares / count);
}

/// Queries, keys and probabilities may be rounded to `dtype`. That moves each score by about a
/// roundoff of the scores' deviation, and a head's output by as much of its own size; the worst of
/// a million elements stays within eight times that. Float32 sums add noise of their own.
testing::AssertionResult attention_is_close(const Table& got, const Table& want, const Heads& heads,
                                            float scale, DType dtype) {
  const double noise =
      8 * scale * std::sqrt(heads.size) * (roundoff(dtype) + 32 * roundoff(DType::kFloat32));
  std::vector<Tolerance> tolerances;
  for (int row = 0; row < want.rows; ++row) {
    // A head of a few channels may be small by chance, so it is given the size of the values.
    const double least = heads.size < 16 ? 1 : root_mean_square(want.row(row), want.cols);
    for (int head = 0; head < heads.query; ++head) {
      const double size = root_mean_square(want.row(row) + head * heads.size, heads.size);
      tolerances.push_back({noise * std::max(size, least), roundoff(dtype)});
    }
  }
  return is_close(got, want, heads.size, tolerances);
}

/// Zeroes the elements that are NaN in both, and counts them.
int clear_common_nans(Table& got, Table& want) {
  int count = 0;
  for (size_t i = 0; i < want.values.size(); ++i) {
    if (!std::isnan(got.values[i]) || !std::isnan(want.values[i])) continue;
    got.values[i] = want.values[i] = 0;
    ++count;
  }
  return count;
}

/// A DeviceBatch on the host.
struct HostBatch {
  DeviceBatch counts;
  std::vector<int32_t> query_starts = {0};
  std::vector<int32_t> context_lengths;
  std::vector<int32_t> table_starts;
  std::vector<PageId> pages;
  std::vector<int32_t> token_sequences;
  std::vector<int32_t> token_indices;
  std::vector<int32_t> last_visible;
  std::vector<Position> positions;
  std::vector<bool> checked;  // [tokens]
};

/// Turns steps into batches, as the scheduler and the cache would.
class Planner {
 public:
  Planner(const Scenario& scenario, int block_tokens)
      : scenario_(scenario), block_tokens_(block_tokens) {
    std::map<int, int> totals;
    for (const Step& step : scenario.steps) {
      for (const Chunk& chunk : step) totals[chunk.sequence] += chunk.tokens;
    }
    for (const auto& [sequence, total] : totals) page_count_ += ceil_div(total, block_tokens);
    free_pages_ = shuffled(1, page_count_ - 1);
  }

  int page_count() const { return page_count_; }

  HostBatch plan(const Step& step) {
    HostBatch batch;
    DeviceBatch& counts = batch.counts;
    counts.groups = kGroups;
    for (const Chunk& chunk : step) {
      Sequence padding{.pages = {kScratchPage}};
      Sequence& sequence = chunk.sequence == kPadding ? padding : sequences_[chunk.sequence];
      add_rows(chunk, sequence.length, batch);
      advance(sequence, chunk.tokens);
      add_tables(sequence, batch);
      sequence.length -= chunk.rejected;
      if (chunk.tokens == 1 && counts.decode_sequences == counts.sequences) {
        ++counts.decode_sequences;
      }
      ++counts.sequences;
      counts.tokens += chunk.tokens;
      counts.max_query_tokens = std::max(counts.max_query_tokens, chunk.tokens);
      batch.query_starts.push_back(counts.tokens);
    }
    return batch;
  }

 private:
  struct Sequence {
    int length = 0;
    std::vector<PageId> pages;
  };

  void add_rows(const Chunk& chunk, int first, HostBatch& batch) const {
    const int image_end = chunk.image_first + chunk.image_tokens;
    for (int i = 0; i < chunk.tokens; ++i) {
      const bool in_image = i >= chunk.image_first && i < image_end;
      batch.token_sequences.push_back(batch.counts.sequences);
      batch.token_indices.push_back(first + i);
      batch.last_visible.push_back(first + (in_image ? image_end - 1 : i));
      batch.positions.push_back(position_of(scenario_.first_position, first + i));
      batch.checked.push_back(chunk.sequence != kPadding &&
                              (i % scenario_.checked_every == 0 || i == chunk.tokens - 1));
    }
  }

  void advance(Sequence& sequence, int tokens) {
    if (const int window = scenario_.spec.window_tokens; window > 0) {
      std::fill_n(sequence.pages.begin(), std::max(0, sequence.length - window + 1) / block_tokens_,
                  kScratchPage);
    }
    sequence.length += tokens;
    while (std::ssize(sequence.pages) * block_tokens_ < sequence.length) {
      sequence.pages.push_back(1 + free_pages_.back());
      free_pages_.pop_back();
    }
  }

  static void add_tables(const Sequence& sequence, HostBatch& batch) {
    batch.context_lengths.push_back(sequence.length);
    batch.table_starts.push_back(std::ssize(batch.pages));
    batch.pages.resize(batch.pages.size() + sequence.pages.size(), kScratchPage);
    batch.table_starts.push_back(std::ssize(batch.pages));
    batch.pages.insert(batch.pages.end(), sequence.pages.begin(), sequence.pages.end());
  }

  const Scenario& scenario_;
  int block_tokens_;
  int page_count_ = 3;  // The scratch page and two that stay free.
  std::vector<int32_t> free_pages_;
  std::map<int, Sequence> sequences_;
};

/// One layer on one back end, with its arena, and its batch at a fixed address.
class Layer {
 public:
  Layer(Backend& backend, const Scenario& scenario, int page_count)
      : backend_(backend),
        scenario_(scenario),
        op_(backend.make<PagedAttention>(scenario.spec)),
        share_bytes_(op_->token_bytes() * backend.traits().block_tokens),
        pages_{.page_stride = round_up<size_t>(share_bytes_, 256) + 2 * kOtherLayerBytes,
               .page_count = page_count,
               .group = kGroups - 1},
        arena_(backend.allocate(pages_.page_stride * page_count)),
        array_bytes_(sizeof(Position) * 4 *
                     (scenario.spec.max_tokens + scenario.spec.max_sequences + page_count)),
        arrays_(backend, 8 * array_bytes_) {
    if (scenario.fused != Fused::kNothing) {
      probe_.emplace(backend, scenario.spec.max_tokens,
                     scenario.spec.heads.query * scenario.spec.heads.size);
    }
    if (scenario.spec.source == KvSource::kShared) {
      PagedAttention::Spec own = scenario.spec;
      own.source = KvSource::kOwn;
      writer_ = backend.make<PagedAttention>(own);
    }
    backend.finish_loading();
    backend.fill(arena_.get(), 0xff, pages_.page_stride * page_count);
    pages_.base = arena_.get() + kOtherLayerBytes;
  }

  Table run(const HostBatch& host, const Table& qkv) {
    const DeviceBatch batch = upload(host);
    const std::tuple counts(batch.tokens, batch.sequences, batch.decode_sequences,
                            batch.max_query_tokens);
    const auto enqueue = [&] {
      const Matrix queries = qkv_->view().col_range(0, out_->view().cols);
      op_->run(batch, pages_, writer_ ? queries : qkv_->view(), out_->view());
    };
    if (counts != counts_) {
      counts_ = counts;
      const Heads& heads = scenario_.spec.heads;
      const DType type = backend_.traits().activation_type;
      qkv_.emplace(backend_, type, qkv.rows, qkv.cols, scenario_.layout);
      out_.emplace(backend_, type, qkv.rows, heads.query * heads.size, scenario_.layout);
      if (scenario_.captured && backend_.traits().uses_graphs) graph_ = backend_.capture(enqueue);
    }
    if (writer_) {
      qkv_->write(qkv);
      writer_->run(batch, pages_, qkv_->view(), out_->view());
    }
    qkv_->write(qkv);
    out_->poison();
    if (probe_) check_fused(batch, qkv);
    graph_ ? graph_->launch() : enqueue();
    qkv_->read();  // For its guards.
    return out_->read();
  }

  void expect_other_layers_untouched() {
    std::string arena(pages_.page_stride * pages_.page_count, '\0');
    read_back(backend_, arena.data(), arena_.get(), arena.size());
    const std::string untouched(pages_.page_stride - share_bytes_, '\xff');
    for (int page = 0; page < pages_.page_count; ++page) {
      std::string bytes = arena.substr(page * pages_.page_stride, pages_.page_stride);
      ASSERT_TRUE(bytes.erase(kOtherLayerBytes, share_bytes_) == untouched)
          << "a write outside the layer's share of page " << page;
    }
  }

 private:
  /// The fused form must equal the separate ops. Running a step again does no harm.
  void check_fused(const DeviceBatch& batch, const Table& qkv) {
    const DType type = backend_.traits().activation_type;
    const int cols = out_->view().cols;
    const DeviceMatrix gates(backend_, type, random_table(3, qkv.rows, cols, type, 0, 4));
    const DeviceMatrix fused(backend_, type, qkv.rows, cols);
    const DeviceMatrix apart(backend_, type, qkv.rows, cols);
    const bool gated = scenario_.fused == Fused::kGatesAndRounding;
    const auto result = op_->try_run_fused(batch, pages_, qkv_->view(),
                                           gated ? gates.view() : Matrix{}, fused.view());
    ASSERT_EQ(result.has_value(), backend_.traits().uses_graphs);
    if (!result) return;
    const bool rounded = probe_->check(*result);
    if (scenario_.spec.heads.size == kScaleBlock) {
      EXPECT_EQ(rounded, backend_.traits().fp8_activations);
    }
    qkv_->write(qkv);
    op_->run(batch, pages_, qkv_->view(), apart.view());
    if (gated) backend_.run(GateRows{.gates = gates.view(), .to = apart.view()});
    EXPECT_TRUE(is_close(fused.read(), apart.read(),
                         gated ? Tolerance{1e-7, 2 * roundoff(type)} : Tolerance{}));
    qkv_->write(qkv);
  }

  DeviceBatch upload(const HostBatch& host) {
    std::byte* next = arrays_.data();
    const auto place = [&]<class T>(const std::vector<T>& values) {
      auto* array = reinterpret_cast<T*>(std::exchange(next, next + array_bytes_));
      if (!values.empty()) backend_.upload(array, values.data(), values.size() * sizeof(T));
      return array;
    };
    DeviceBatch batch = host.counts;
    batch.query_starts = place(host.query_starts);
    batch.context_lengths = place(host.context_lengths);
    batch.table_starts = place(host.table_starts);
    batch.pages = place(host.pages);
    batch.token_sequences = place(host.token_sequences);
    batch.token_indices = place(host.token_indices);
    batch.last_visible = place(host.last_visible);
    batch.positions = place(host.positions);
    return batch;
  }

  Backend& backend_;
  const Scenario& scenario_;
  std::unique_ptr<PagedAttention> op_;
  std::unique_ptr<PagedAttention> writer_;  // Fills the pages, if `op_` only reads them.
  size_t share_bytes_;
  KvPages pages_;
  Buffer arena_;
  size_t array_bytes_;
  DeviceArray<std::byte> arrays_;
  std::tuple<int, int, int, int> counts_{-1, -1, -1, -1};
  std::optional<DeviceMatrix> qkv_;
  std::optional<DeviceMatrix> out_;
  std::unique_ptr<Graph> graph_;
  std::optional<RoundingProbe> probe_;
};

Scenario with_bounds(Scenario scenario) {
  PagedAttention::Spec& spec = scenario.spec;
  std::map<int, int> lengths;
  for (const Step& step : scenario.steps) {
    int tokens = 0;
    for (const Chunk& chunk : step) {
      tokens += chunk.tokens;
      spec.max_context = std::max(spec.max_context, lengths[chunk.sequence] += chunk.tokens);
    }
    spec.max_tokens = std::max(spec.max_tokens, tokens);
    spec.max_sequences = std::max<int>(spec.max_sequences, std::ssize(step));
    if (&step - scenario.steps.data() >= scenario.first_verifying_step) {
      spec.max_sequences = std::max(spec.max_sequences, tokens);
    }
  }
  return scenario;
}

std::string describe(const HostBatch& batch) {
  std::string text = "new/context tokens:";
  for (int i = 0; i < batch.counts.sequences; ++i) {
    text += fmt::format(" {}/{}", batch.query_starts[i + 1] - batch.query_starts[i],
                        batch.context_lengths[i]);
  }
  return text;
}

}  // namespace

float scale_for(const Heads& heads, float score_deviation) {
  return score_deviation / std::sqrt(static_cast<float>(heads.size));
}

Rope make_rope(int pairs, int axes, Rope::Pairing pairing) {
  Rope rope{.pairing = pairing};
  for (int j = 0; j < pairs; ++j) {
    rope.frequencies.push_back(std::pow(1000.0f, -static_cast<float>(j) / pairs));
    rope.axes.push_back(j % axes);
  }
  return rope;
}

Scenario with_fp8_cache(Scenario scenario) {
  scenario.spec.fp8_cache = true;
  std::ranges::fill(scenario.spec.rope.frequencies, 0);
  scenario.spec.rope.magnitude = 0.875f;
  return scenario;
}

void check_scenario(Backend& tested, Backend& reference, const Scenario& scenario) {
  const Scenario bounded = with_bounds(scenario);
  const PagedAttention::Spec& spec = bounded.spec;
  SCOPED_TRACE(fmt::format("{} window={} soft_cap={} norms={}/{} fp8={}",
                           describe(spec.heads, spec.rope, bounded.layout), spec.window_tokens,
                           spec.soft_cap, spec.query_norm.has_value(), spec.key_norm.has_value(),
                           spec.fp8_cache));
  Planner planner(bounded, tested.traits().block_tokens);
  Layer tested_layer(tested, bounded, planner.page_count());
  Layer reference_layer(reference, bounded, planner.page_count());
  int nans = 0;
  for (int index = 0; index < std::ssize(bounded.steps); ++index) {
    HostBatch batch = planner.plan(bounded.steps[index]);
    if (index >= bounded.first_verifying_step) {
      batch.counts.verifies = true;
      batch.counts.decode_sequences = batch.counts.sequences;
      batch.counts.max_query_tokens = 16;
    }
    SCOPED_TRACE(fmt::format("step {}, {}", index, describe(batch)));
    const KvSource written = spec.source == KvSource::kShared ? KvSource::kOwn : spec.source;
    Table qkv = random_table(index, batch.counts.tokens, qkv_channels(spec.heads, written),
                             tested.traits().activation_type);
    if (bounded.edit) bounded.edit(index, qkv);
    Table got = tested_layer.run(batch, qkv);
    // The reference caches a row that sees nothing, and gives zeros for it at no cost.
    for (int row = 0; row < got.rows; ++row) {
      if (batch.checked[row]) continue;
      batch.last_visible[row] = -1;
      std::memset(got.row(row), 0, got.cols * sizeof(float));
    }
    Table want = reference_layer.run(batch, qkv);
    nans += clear_common_nans(got, want);
    ASSERT_TRUE(attention_is_close(got, want, spec.heads, spec.scale, tested.traits().model_type));
  }
  EXPECT_EQ(nans > 0, bounded.expects_nan);
  tested_layer.expect_other_layers_untouched();
}

void check_segments(Backend& tested, Backend& reference, SegmentAttention::Spec spec,
                    const std::vector<int>& lengths, Layout layout) {
  std::string trace = describe(spec.heads, spec.rope, layout) + ", segments:";
  std::vector<int32_t> starts = {0};
  std::vector<Position> positions;
  for (const int length : lengths) {
    trace += fmt::format(" {}", length);
    starts.push_back(starts.back() + length);
    for (int i = 0; i < length; ++i) positions.push_back(position_of(0, i));
  }
  SCOPED_TRACE(trace);
  spec.max_tokens = std::max(starts.back(), 1);
  const DType activation_type = tested.traits().activation_type;
  const Table values = random_table(1, starts.back(), qkv_channels(spec.heads), activation_type);

  const auto attend = [&](Backend& backend) {
    const std::unique_ptr<SegmentAttention> op = backend.make<SegmentAttention>(spec);
    backend.finish_loading();
    const DType type = backend.traits().activation_type;
    const DeviceArray device_starts(backend, starts);
    const DeviceArray device_positions(backend, positions);
    const DeviceMatrix qkv(backend, type, values, layout);
    const DeviceMatrix out(backend, type, values.rows, spec.heads.query * spec.heads.size, layout);
    op->run({starts, device_starts.data()},
            spec.rope.frequencies.empty() ? nullptr : device_positions.data(), qkv.view(),
            out.view());
    qkv.read();  // For its guards.
    return out.read();
  };
  EXPECT_TRUE(attention_is_close(attend(tested), attend(reference), spec.heads, spec.scale,
                                 activation_type));
}

}  // namespace foveal
