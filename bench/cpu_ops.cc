// Times the CPU back end's ops at Qwen3-0.6B's shape, in bfloat16 with random weights, beside the
// machine's read bandwidth and the back end's own rate on a large float32 product.

#include <fmt/format.h>

#include <cmath>
#include <numeric>
#include <string>
#include <vector>

#include "backends/cpu/cpu_backend.h"
#include "base/system.h"
#include "cpu_measure.h"

namespace foveal {
namespace {

constexpr int kLayers = 28;
constexpr int kHidden = 1024;
constexpr int kMlpWidth = 3072;
constexpr int kVocabulary = 151'936;
constexpr Heads kHeads{.query = 16, .key_value = 8, .size = 128};
constexpr int kQueryWidth = kHeads.query * kHeads.size;
constexpr int kQkvWidth = kQueryWidth + 2 * kHeads.key_value * kHeads.size;
constexpr int kMaxTokens = 256;
constexpr int kMaxContext = 2048;
constexpr double kLayerWeights = kHidden * (kQkvWidth + kQueryWidth + 3.0 * kMlpWidth);

/// One sequence's last `tokens` of `context`. This back end's device memory is the host's.
class Batch {
 public:
  Batch(int tokens, int context)
      : starts_{0, tokens}, context_(context), pages_(context), zeros_(tokens), indices_(tokens) {
    std::iota(pages_.begin(), pages_.end(), 0);
    std::iota(indices_.begin(), indices_.end(), context - tokens);
    for (const int32_t index : indices_) positions_.push_back({index, index, index});
  }

  DeviceBatch view() const {
    return {.tokens = starts_[1],
            .sequences = 1,
            .decode_sequences = starts_[1] == 1 ? 1 : 0,
            .max_query_tokens = starts_[1],
            .groups = 1,
            .query_starts = starts_,
            .context_lengths = &context_,
            .table_starts = zeros_.data(),
            .pages = pages_.data(),
            .token_sequences = zeros_.data(),
            .token_indices = indices_.data(),
            .last_visible = indices_.data(),
            .positions = positions_.data()};
  }

 private:
  int32_t starts_[2];
  int32_t context_;
  std::vector<PageId> pages_;
  std::vector<int32_t> zeros_;
  std::vector<int32_t> indices_;
  std::vector<Position> positions_;
};

Rope rope_for(const Heads& heads) {
  Rope rope{.axes = std::vector<uint8_t>(heads.size / 2)};
  for (int j = 0; j < heads.size / 2; ++j) {
    rope.frequencies.push_back(std::pow(1e6f, -2.0f * j / heads.size));
  }
  return rope;
}

struct Layer {
  explicit Layer(Backend& backend)
      : norm(backend.make<Norm>({.weight = random_weight(1, kHidden, 1)})),
        qkv(linear(backend, kQkvWidth, kHidden)),
        attention(backend.make<PagedAttention>(
            {.heads = kHeads,
             .scale = 1 / std::sqrt(float{kHeads.size}),
             .query_norm = Norm::Spec{.weight = random_weight(1, kHeads.size, 1)},
             .key_norm = Norm::Spec{.weight = random_weight(1, kHeads.size, 1)},
             .rope = rope_for(kHeads),
             .max_tokens = kMaxTokens,
             .max_sequences = 1,
             .max_context = kMaxContext})),
        output(linear(backend, kHidden, kQueryWidth)),
        up(linear(backend, 2 * kMlpWidth, kHidden, true)),
        down(linear(backend, kHidden, kMlpWidth)) {}

  static std::unique_ptr<Linear> linear(Backend& backend, int rows, int cols, bool gated = false) {
    return backend.make<Linear>({.weight = random_weight(rows, cols),
                                 .activation = gated ? Activation::kSilu : Activation::kNone,
                                 .gated = gated,
                                 .max_rows = kMaxTokens});
  }

  std::unique_ptr<Norm> norm;
  std::unique_ptr<Linear> qkv;
  std::unique_ptr<PagedAttention> attention;
  std::unique_ptr<Linear> output;
  std::unique_ptr<Linear> up;
  std::unique_ptr<Linear> down;
};

class Model {
 public:
  explicit Model(Backend& backend)
      : head_(Layer::linear(backend, kVocabulary, kHidden)),
        embedding_(backend.make<Embedding>({.tied = head_.get()})),
        sampler_(
            backend.make<Sampler>({.vocabulary = kVocabulary, .state_rows = 1, .max_rows = 1})),
        ids_(kMaxTokens),
        stream_(backend, kMaxTokens, kHidden),
        hidden_(backend, kMaxTokens, kHidden),
        qkv_(backend, kMaxTokens, kQkvWidth),
        attended_(backend, kMaxTokens, kQueryWidth),
        wide_(backend, kMaxTokens, kMlpWidth),
        logits_(backend, 1, kVocabulary) {
    for (int i = 0; i < kLayers; ++i) layers_.emplace_back(backend);
    backend.finish_loading();
    std::iota(ids_.begin(), ids_.end(), 0);
    const size_t token_bytes = layers_[0].attention->token_bytes();
    share_bytes_ = token_bytes * backend.traits().block_tokens;
    page_count_ = kMaxContext / backend.traits().block_tokens;
    arena_ = backend.allocate(kLayers * kMaxContext * token_bytes);
    Weight(RandomValues{.key = 2, .spread = 1.73f}, kLayers * kMaxContext, token_bytes / 2)
        .read(DType::kBFloat16, arena_.get());
  }

  void step(const DeviceBatch& batch) {
    const int rows = batch.tokens;
    const Matrix stream = stream_.first(rows);
    const Matrix hidden = hidden_.first(rows);
    embedding_->run(ids_.data(), nullptr, stream);
    layers_[0].norm->run(stream, hidden);
    for (int i = 0; i < kLayers; ++i) {
      const Layer& layer = layers_[i];
      layer.qkv->run(hidden, qkv_.first(rows));
      attend(i, batch);
      layer.output->run(attended_.first(rows), hidden);
      layer.norm->add_and_run(stream, hidden, hidden);
      layer.up->run(hidden, wide_.first(rows));
      layer.down->run(wide_.first(rows), hidden);
      layer.norm->add_and_run(stream, hidden, hidden);
    }
    head_->run(hidden.row_range(rows - 1, 1), logits_.first(1));
    sample();
  }

  void attend(int layer, const DeviceBatch& batch) {
    const KvPages pages{arena_.get() + layer * share_bytes_, kLayers * share_bytes_, page_count_};
    layers_[layer].attention->run(batch, pages, qkv_.first(batch.tokens),
                                  attended_.first(batch.tokens));
  }

  void multiply(int rows) {
    for (const Layer& layer : layers_) {
      layer.qkv->run(stream_.first(rows), qkv_.first(rows));
      layer.output->run(attended_.first(rows), hidden_.first(rows));
      layer.up->run(stream_.first(rows), wide_.first(rows));
      layer.down->run(wide_.first(rows), hidden_.first(rows));
    }
  }

  void sample() {
    const SampleRow row{.index = ++draws_, .state_row = 0, .temperature = 1, .top_p = 0.95f};
    SampleResult result{};
    sampler_->run({.logits = logits_.first(1), .rows = {{&row, 1}, &row}, .results = &result});
    FOVEAL_CHECK(result.finite == 1);
  }

 private:
  std::vector<Layer> layers_;
  std::unique_ptr<Linear> head_;
  std::unique_ptr<Embedding> embedding_;
  std::unique_ptr<Sampler> sampler_;
  std::vector<TokenId> ids_;
  Rows stream_, hidden_, qkv_, attended_, wide_, logits_;
  Buffer arena_;
  size_t share_bytes_ = 0;
  int page_count_ = 0;
  int draws_ = 0;
};

/// What a piece of work cannot do without.
struct Cost {
  double bytes = 0;
  double operations = 0;

  Cost operator+(const Cost& other) const {
    return {bytes + other.bytes, operations + other.operations};
  }
};

Cost matmul_cost(double weights, int rows) { return {2 * weights, 2 * weights * rows}; }

Cost attention_cost(int tokens, int context) {
  return {2.0 * kLayers * context * (kQkvWidth - kQueryWidth),
          4.0 * kLayers * kQueryWidth * tokens * (context - (tokens - 1) / 2.0)};
}

class Report {
 public:
  explicit Report(const Backend& backend)
      : read_rate_(read_bytes_per_second(usable_cores())), matmul_rate_(large_matmul_rate()) {
    fmt::println("{}: reads {:.1f} GB/s; a 2048-cubed float32 product runs at {:.1f} GFLOP/s",
                 backend.traits().name, read_rate_ / 1e9, matmul_rate_ / 1e9);
    fmt::println("{:<38}{:>9}{:>8}{:>6}{:>9}{:>6}", "best of several", "ms", "GB/s", "", "GFLOP/s",
                 "");
  }

  /// Spends about half a second, and at least two runs.
  void time(const std::string& name, const Cost& cost, const std::function<void()>& work) const {
    const double first = best_seconds(1, work);
    const double seconds = std::min(first, best_seconds(1 + static_cast<int>(0.5 / first), work));
    const double read = cost.bytes / seconds;
    const double rate = cost.operations / seconds;
    fmt::println("{:<38}{:>9.2f}{:>8.1f}{:>5.0f}%{:>9.1f}{:>5.0f}%", name, seconds * 1e3,
                 read / 1e9, 100 * read / read_rate_, rate / 1e9, 100 * rate / matmul_rate_);
  }

 private:
  double read_rate_;
  double matmul_rate_;
};

void time_vision_attention(Backend& backend, const Report& report) {
  constexpr Heads kTower{.query = 16, .key_value = 16, .size = 72};
  constexpr int kWidth = kTower.query * kTower.size;
  constexpr int32_t kStarts[] = {0, 1024};
  constexpr int kPatches = kStarts[1];
  const auto op = backend.make<SegmentAttention>(
      {.heads = kTower, .scale = 0.118f, .rope = rope_for(kTower), .max_tokens = kPatches});
  backend.finish_loading();
  const std::vector<Position> positions(kPatches, {3, 3, 3});
  const Rows qkv(backend, kPatches, 3 * kWidth);
  const Rows out(backend, kPatches, kWidth);
  report.time("one vision attention, 1024 patches",
              {16.0 * kPatches * kWidth, 4.0 * kPatches * kPatches * kWidth}, [&] {
                op->run({kStarts, kStarts}, positions.data(), qkv.first(kPatches),
                        out.first(kPatches));
              });
}

void time_everything() {
  const std::unique_ptr<Backend> backend = make_cpu_backend({});
  Model model(*backend);
  const Report report(*backend);
  constexpr std::pair<int, int> kSteps[] = {{1, 128}, {1, kMaxContext}, {kMaxTokens, kMaxTokens}};
  for (const auto& [tokens, context] : kSteps) {
    const Batch batch(tokens, context);
    report.time(fmt::format("step of {} at context {}", tokens, context),
                matmul_cost(kLayers * kLayerWeights, tokens) + attention_cost(tokens, context) +
                    matmul_cost(double{kVocabulary} * kHidden, 1),
                [&] { model.step(batch.view()); });
    report.time("  its attention", attention_cost(tokens, context), [&] {
      for (int layer = 0; layer < kLayers; ++layer) model.attend(layer, batch.view());
    });
  }
  for (const int rows : {1, 4, 8, 16, 32, 64}) {
    report.time(fmt::format("the layers' products, M={}", rows),
                matmul_cost(kLayers * kLayerWeights, rows), [&] { model.multiply(rows); });
  }
  report.time("sampling with top_p", {.bytes = 4.0 * kVocabulary}, [&] { model.sample(); });
  time_vision_attention(*backend, report);
}

}  // namespace
}  // namespace foveal

int main() { foveal::time_everything(); }
