#include "backends/cpu/attender.h"

#include <algorithm>
#include <array>
#include <bitset>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "ops/fp8.h"

namespace foveal::cpu {
namespace {

constexpr int kTileKeys = 128;
constexpr int kTaskRows = 96;
constexpr int kStreamedQueries = 16;  // Up to here, matmuls read the pages in place.

/// The matmul kernel reads E4M3's NaN as a number. So a token with a NaN in its key or value gets
/// this as its key's first byte, and its scores are set to NaN.
constexpr std::byte kNonFiniteKey{0x7f};

constexpr auto kUnitScales = [] {
  std::array<float, kMaxHeadSize / kPanel> scales{};
  scales.fill(1);
  return scales;
}();

struct AttentionScratch {
  float queries[kTaskRows * kMaxHeadSize];
  float outputs[kTaskRows * kMaxHeadSize];
  float scores[kTaskRows * kTileKeys];
  float panels[kTileKeys * kMaxHeadSize];  // A tile's keys, and then its values.
  RunningSoftmax softmaxes[kTaskRows];
};

/// Indices from `first` up to but not including `end`.
struct Range {
  int first;
  int end;
};

template <size_t kBytes>
void store_column(const std::byte* from, int count, std::byte* to) {
  for (int i = 0; i < count; ++i) std::memcpy(to + i * kPanel * kBytes, from + i * kBytes, kBytes);
}

}  // namespace

/// Some of the queries that read one key head, numbered by token and then by head.
class Attender::Task {
 public:
  Task(const Attender& attender, const QueryRun& run, int head, Range rows,
       AttentionScratch& workspace)
      : attender_(attender),
        spec_(attender.spec_),
        kernels_(attender.context_.kernels()),
        run_(run),
        workspace_(workspace),
        head_(head),
        group_(spec_.heads.query / spec_.heads.key_value),
        first_row_(rows.first),
        rows_(rows.end - rows.first),
        width_(attender.value_panels_ * kPanel),
        end_(visible_to(rows_ - 1).end) {}

  void run() {
    const int size = spec_.heads.size;
    for (int row = 0; row < rows_; ++row) {
      kernels_.scale(spec_.scale * spec_.key_scale, head_in(run_.queries, row),
                     workspace_.queries + row * size, size);
    }
    std::fill_n(workspace_.softmaxes, rows_, RunningSoftmax());
    std::memset(workspace_.outputs, 0, rows_ * width_ * sizeof(float));

    for (int first = visible_to(0).first; first < end_;) {
      const Range keys{first, std::min(end_, round_up(first + 1, kTileKeys))};
      score(keys);
      for (int row = 0; row < rows_; ++row) weigh(row, keys);
      add_values(keys);
      first = keys.end;
    }

    for (int row = 0; row < rows_; ++row) {
      kernels_.scale(spec_.value_scale / workspace_.softmaxes[row].total,
                     workspace_.outputs + row * width_, head_in(run_.out, row), size);
    }
  }

 private:
  float* head_in(const Matrix& matrix, int row) const {
    const int query = first_row_ + row;
    return row_of(matrix, query / group_) + (head_ * group_ + query % group_) * spec_.heads.size;
  }

  Range visible_to(int row) const {
    if (run_.indices == nullptr) return {0, run_.last_key + 1};
    const int token = (first_row_ + row) / group_;
    const int window = spec_.window_tokens;
    const int index = run_.indices[token];
    return {std::max(spec_.skips_first && index > 0 ? 1 : 0, window > 0 ? index - window + 1 : 0),
            run_.last_visible[token] + 1};
  }

  const std::byte* keys_at(int index) const { return attender_.keys_of(run_.pages, index, head_); }
  const std::byte* values_at(int index) const {
    return attender_.values_of(run_.pages, index, head_);
  }

  /// `matmul` on a page as it is stored. It prefetches `next`, whose address the processor cannot
  /// guess.
  Matmul streamed(Matmul matmul, const std::byte* page, const std::byte* next) const {
    matmul.right = page;
    matmul.right_type = spec_.cache_type;
    if (spec_.fp8) matmul.scales = kUnitScales.data();
    matmul.prefetch_bytes = next - page;
    return matmul;
  }

  void widen(const std::byte* stored, float* to, int count) const {
    spec_.fp8 ? kernels_.dequantize(stored, 1, to, count)
              : kernels_.widen(stored, spec_.cache_type, to, count);
  }

  /// The token index that column 0 of the scores stands for.
  static int page_start(Range keys) { return keys.first / kBlockTokens * kBlockTokens; }

  /// Scores whole pages; `weigh` hides the slots that may hold anything.
  void score(Range keys) {
    const int size = spec_.heads.size;
    const int start = page_start(keys);
    const Matmul tile{.left = workspace_.queries,
                      .left_stride = size,
                      .right = workspace_.panels,
                      .panel_stride = size * kPanel,
                      .sums = workspace_.scores,
                      .sums_stride = kTileKeys,
                      .rows = rows_,
                      .panels = ceil_div(keys.end - start, kPanel),
                      .depth = size};
    non_finite_.reset();
    for (int index = start; index < keys.end; index += kBlockTokens) {
      const std::byte* stored = keys_at(index);
      for (int slot = 0; spec_.fp8 && slot < kBlockTokens; ++slot) {
        if (stored[slot] == kNonFiniteKey) non_finite_.set(index - start + slot);
      }
      if (rows_ > kStreamedQueries) {
        widen(stored, workspace_.panels + (index - start) * size, size * kPanel);
        continue;
      }
      const int next = index + kBlockTokens;
      Matmul page = streamed(tile, stored, next < keys.end ? keys_at(next) : values_at(start));
      page.sums += index - start;
      page.panels = 1;
      kernels_.multiply(page);
    }
    if (rows_ > kStreamedQueries) kernels_.multiply(tile);
  }

  void weigh(int row, Range keys) {
    const int start = page_start(keys);
    const int count = round_up(keys.end - start, kPanel);
    const Range visible = visible_to(row);
    float* scores = workspace_.scores + row * kTileKeys;
    if (spec_.soft_cap > 0) kernels_.cap_scores(spec_.soft_cap, scores, count);
    if (non_finite_.any()) {
      for (int i = 0; i < count; ++i) scores[i] = non_finite_[i] ? NAN : scores[i];
    }
    std::fill(scores, scores + std::clamp(visible.first - start, 0, count), -INFINITY);
    std::fill(scores + std::clamp(visible.end - start, 0, count), scores + count, -INFINITY);
    const float shrink = kernels_.weigh_scores(workspace_.softmaxes[row], scores, count);
    float* output = workspace_.outputs + row * width_;
    if (shrink != 1) kernels_.scale(shrink, output, output, width_);
  }

  /// Reads only the slots of `keys`, since even a weight of zero would not hide a NaN.
  void add_values(Range keys) {
    const float* weights = workspace_.scores + keys.first % kBlockTokens;
    const Matmul tile{.left = weights,
                      .left_stride = kTileKeys,
                      .right = workspace_.panels,
                      .panel_stride = kTileKeys * kPanel,
                      .sums = workspace_.outputs,
                      .sums_stride = width_,
                      .rows = rows_,
                      .panels = attender_.value_panels_,
                      .depth = keys.end - keys.first,
                      .accumulate = true};
    const size_t slot_bytes = kPanel * attender_.element_bytes_;
    for (int index = keys.first, next = 0; index < keys.end; index = next) {
      next = std::min(round_up(index + 1, kBlockTokens), keys.end);
      const int step = index - keys.first;
      const std::byte* stored = values_at(index) + index % kBlockTokens * slot_bytes;
      if (rows_ > kStreamedQueries) {
        for (int panel = 0; panel < tile.panels; ++panel) {
          widen(stored + panel * kBlockTokens * slot_bytes,
                workspace_.panels + panel * tile.panel_stride + step * kPanel,
                (next - index) * kPanel);
        }
        continue;
      }
      Matmul page = streamed(tile, stored,
                             next < keys.end ? values_at(next) : keys_at(std::min(next, end_ - 1)));
      page.left += step;
      page.panel_stride = kBlockTokens * kPanel;
      page.depth = next - index;
      kernels_.multiply(page);
    }
    if (rows_ > kStreamedQueries) kernels_.multiply(tile);
  }

  const Attender& attender_;
  const Spec& spec_;
  const Kernels& kernels_;
  const QueryRun& run_;
  AttentionScratch& workspace_;
  int head_;
  int group_;  // Query heads for each key head.
  int first_row_;
  int rows_;
  int width_;                          // Of a row of outputs.
  int end_;                            // Of the keys that any row sees.
  std::bitset<kTileKeys> non_finite_;  // Columns of the scores.
};

Attender::Attender(Context& context, const Spec& spec)
    : context_(context),
      spec_(spec),
      value_panels_(ceil_div(spec.heads.size, kPanel)),
      element_bytes_(spec.fp8 ? 1 : size_of(spec.cache_type)),
      head_bytes_((spec.heads.size + value_panels_ * kPanel) * kBlockTokens * element_bytes_) {
  FOVEAL_CHECK(spec.heads.size >= 1 && spec.heads.size <= kMaxHeadSize);
  FOVEAL_CHECK(spec.heads.key_value >= 1 && spec.heads.query % spec.heads.key_value == 0);
  context.reserve_thread_scratch(sizeof(AttentionScratch));
}

void Attender::narrow_head(const float* head, float scale, std::byte* to) const {
  const Kernels& kernels = context_.kernels();
  const int count = value_panels_ * kPanel;
  float padded[kMaxHeadSize];
  std::fill(std::copy_n(head, spec_.heads.size, padded), padded + count, 0);
  kernels.narrow(padded, to, spec_.cache_type, count);
  if (!spec_.fp8) return;
  kernels.widen(to, spec_.cache_type, padded, count);
  std::transform(padded, padded + count, to,
                 [=](float value) { return std::byte{to_e4m3(value * (1 / scale))}; });
}

void Attender::store(const float* new_key, const float* new_value, const PageList& pages, int index,
                     int head) const {
  const Heads& heads = spec_.heads;
  const int slot = index % kBlockTokens;
  const size_t slot_bytes = kPanel * element_bytes_;
  const auto store_key = element_bytes_ == 1   ? store_column<1>
                         : element_bytes_ == 2 ? store_column<2>
                                               : store_column<4>;
  const auto has_nan_code = [&](const std::byte* codes) {
    return std::any_of(codes, codes + heads.size,
                       [](std::byte code) { return (code & kNonFiniteKey) == kNonFiniteKey; });
  };
  alignas(float) std::byte key[kMaxHeadSize * sizeof(float)];
  alignas(float) std::byte value[sizeof key];
  narrow_head(new_key, spec_.key_scale, key);
  narrow_head(new_value, spec_.value_scale, value);
  if (spec_.fp8 && (has_nan_code(key) || has_nan_code(value))) key[0] = kNonFiniteKey;
  store_key(key, heads.size, keys_of(pages, index, head) + slot * element_bytes_);
  for (int panel = 0; panel < value_panels_; ++panel) {
    std::memcpy(values_of(pages, index, head) + (panel * kBlockTokens + slot) * slot_bytes,
                value + panel * slot_bytes, slot_bytes);
  }
}

void Attender::attend(std::span<const QueryRun> runs) const {
  const int key_heads = spec_.heads.key_value;
  const int group = spec_.heads.query / key_heads;
  int64_t all_rows = 0;
  for (const QueryRun& run : runs) all_rows += run.queries.rows * spec_.heads.query;
  const int task_rows = std::clamp<int64_t>(all_rows / context_.pool().threads(), 1, kTaskRows);
  const auto blocks_of = [&](const QueryRun& run) {
    return ceil_div(run.queries.rows * group, task_rows);
  };
  int tasks = 0;
  for (const QueryRun& run : runs) tasks += blocks_of(run) * key_heads;

  // Last to first, because prefills follow decodes and late tokens take longest.
  context_.pool().run(tasks, [&](int task, int thread) {
    const QueryRun* run = &runs.back();
    for (; task >= blocks_of(*run) * key_heads; --run) task -= blocks_of(*run) * key_heads;
    const int blocks = blocks_of(*run);
    const int first = (blocks - 1 - task % blocks) * task_rows;
    const Range rows{first, std::min(first + task_rows, run->queries.rows * group)};
    Task(*this, *run, task / blocks, rows, *context_.thread_scratch<AttentionScratch>(thread))
        .run();
  });
}

}  // namespace foveal::cpu
