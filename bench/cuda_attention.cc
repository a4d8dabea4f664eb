// Times the CUDA attention ops, each with its norms, rotation and cache write, on random values.
//
//     cuda_attention [--general] [TEXT]
//
// TEXT keeps only the rows whose name contains it.

#include <fmt/format.h>

#ifndef FOVEAL_WITH_CUDA

int main() {
  fmt::print(stderr, "cuda_attention was built without CUDA; configure with FOVEAL_NVCC set\n");
  return 1;
}

#else

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
#include <string>
#include <vector>

#include "backends/cuda/cuda_backend.h"

namespace foveal {
namespace {

/// Paged calls go round this much cache at least, so that the L2 cache does not hold it.
constexpr size_t kArenaBytes = size_t{1} << 30;
constexpr int kMaxLayers = 512;
constexpr int kCalls = 16;  // In one timing, at least.

struct Shape {
  enum class Kind { kDecode, kPrefill, kSegments };

  Kind kind;
  Heads heads;
  int sequences;
  int context;

  int new_tokens() const { return kind == Kind::kDecode ? 1 : context; }
  int tokens() const { return sequences * new_tokens(); }

  std::string name() const {
    constexpr const char* kKinds[] = {"decode", "prefill", "segments"};
    return fmt::format("{} {}/{}x{} {}x{}", kKinds[static_cast<int>(kind)], heads.query,
                       heads.key_value, heads.size, sequences, context);
  }

  /// Bytes of cache read for decode, and otherwise operations, with causal work counted as half.
  std::string rate(double seconds) const {
    const double channels = 4.0 * sequences * context * heads.size;
    if (kind == Kind::kDecode) {
      return fmt::format("{:.2f} TB/s", channels * heads.key_value / seconds / 1e12);
    }
    const double keys = kind == Kind::kPrefill ? context / 2.0 : context;
    return fmt::format("{:.0f} TFLOP/s", channels * heads.query * keys / seconds / 1e12);
  }
};

std::vector<Shape> shapes() {
  using enum Shape::Kind;
  constexpr Heads kText{32, 8, 128};
  constexpr Heads kWide{16, 4, 256};
  constexpr Heads kVision{16, 16, 72};
  return {{kDecode, kText, 1, 128},          {kDecode, kText, 1, 256},
          {kDecode, kText, 1, 512},          {kDecode, kText, 1, 2048},
          {kDecode, kText, 1, 32768},        {kDecode, kText, 8, 1024},
          {kDecode, kText, 32, 1024},        {kDecode, kText, 128, 1024},
          {kDecode, kWide, 32, 1024},        {kPrefill, kText, 1, 256},
          {kPrefill, kText, 1, 2048},        {kPrefill, kText, 8, 1024},
          {kPrefill, kText, 1, 16384},       {kPrefill, kWide, 1, 2048},
          {kSegments, kVision, 1, 4096},     {kSegments, kVision, 1, 16384},
          {kSegments, {16, 16, 64}, 1, 4096}};
}

Rope rope_for(const Heads& heads) {
  Rope rope;
  for (int pair = 0; pair < heads.size / 2; ++pair) {
    rope.frequencies.push_back(std::pow(1e6f, -2.0f * pair / heads.size));
    rope.axes.push_back(pair % 3);
  }
  return rope;
}

/// Device memory and a clock for one shape.
class Trial {
 public:
  Trial(Backend& backend, const Shape& shape)
      : backend_(backend),
        shape_(shape),
        scale_(1 / std::sqrt(static_cast<float>(shape.heads.size))),
        qkv_(random_rows(shape.heads.query + 2 * shape.heads.key_value)),
        out_(random_rows(shape.heads.query)) {
    for (int s = 0; s < shape.sequences; ++s) {
      for (int index = shape.context - shape.new_tokens(); index < shape.context; ++index) {
        owners_.push_back(s);
        indices_.push_back(index);
        positions_.push_back({index, index, index});
      }
    }
  }

  double seconds() {
    return shape_.kind == Shape::Kind::kSegments ? segment_seconds() : paged_seconds();
  }

 private:
  double segment_seconds() {
    const auto op = backend_.make_attention(
        SegmentAttention::Spec{shape_.heads, scale_, rope_for(shape_.heads), shape_.tokens()});
    backend_.finish_loading();
    const std::vector<int32_t> starts = multiples(shape_.context, shape_.sequences + 1);
    const Mirrored<int32_t> mirrored{starts, upload(starts)};
    const Position* positions = upload(positions_);
    const auto enqueue = [&] {
      for (int i = 0; i < kCalls; ++i) op->run(mirrored, positions, qkv_, out_);
    };
    return median_seconds(enqueue) / kCalls;
  }

  double paged_seconds() {
    const Norm::Spec norm{
        .weight = {RandomValues{.mean = 1, .spread = 0.5f}, 1, shape_.heads.size}};
    const auto op = backend_.make_attention(PagedAttention::Spec{.heads = shape_.heads,
                                                                 .scale = scale_,
                                                                 .query_norm = norm,
                                                                 .key_norm = norm,
                                                                 .rope = rope_for(shape_.heads),
                                                                 .max_tokens = shape_.tokens(),
                                                                 .max_sequences = shape_.sequences,
                                                                 .max_context = shape_.context});
    backend_.finish_loading();
    const int table_pages = ceil_div(shape_.context, backend_.traits().block_tokens);
    const int page_count = 1 + shape_.sequences * table_pages;
    const size_t share = op->token_bytes() * backend_.traits().block_tokens;
    const int layers = std::min<int>(ceil_div(kArenaBytes, share * page_count), kMaxLayers);
    std::byte* arena = random_bytes(share * layers * page_count);
    const DeviceBatch batch = make_batch(table_pages);
    const int calls = shape_.kind == Shape::Kind::kDecode ? std::max(layers, kCalls) : kCalls;
    const auto graph = backend_.capture([&] {
      for (int i = 0; i < calls; ++i) {
        op->run(batch, {arena + i % layers * share, share * layers, page_count}, qkv_, out_);
      }
    });
    return median_seconds([&] { graph->launch(); }) / calls;
  }

  DeviceBatch make_batch(int table_pages) {
    const int sequences = shape_.sequences;
    std::vector<PageId> pages(size_t{1} * sequences * table_pages);
    std::iota(pages.begin(), pages.end(), kScratchPage + 1);
    return {.tokens = shape_.tokens(),
            .sequences = sequences,
            .decode_sequences = shape_.new_tokens() == 1 ? sequences : 0,
            .max_query_tokens = shape_.new_tokens(),
            .groups = 1,
            .query_starts = upload(multiples(shape_.new_tokens(), sequences + 1)),
            .context_lengths = upload(std::vector<int32_t>(sequences, shape_.context)),
            .table_starts = upload(multiples(table_pages, sequences)),
            .pages = upload(pages),
            .token_sequences = upload(owners_),
            .token_indices = upload(indices_),
            .last_visible = upload(indices_),
            .positions = upload(positions_)};
  }

  static std::vector<int32_t> multiples(int step, int count) {
    std::vector<int32_t> values(count);
    for (int i = 0; i < count; ++i) values[i] = i * step;
    return values;
  }

  template <class T>
  const T* upload(const std::vector<T>& values) {
    std::byte* data = buffers_.emplace_back(backend_.allocate(values.size() * sizeof(T))).get();
    backend_.upload(data, values.data(), values.size() * sizeof(T));
    return reinterpret_cast<const T*>(data);
  }

  /// A million random activations, repeated.
  std::byte* random_bytes(size_t bytes) {
    std::vector<uint16_t> seed(1 << 20);
    Weight(RandomValues{.key = bytes, .spread = 1.7f}, 1, std::ssize(seed))
        .read(backend_.traits().activation_type, seed.data());
    std::byte* data = buffers_.emplace_back(backend_.allocate(bytes)).get();
    size_t done = std::min(bytes, seed.size() * sizeof seed[0]);
    backend_.upload(data, seed.data(), done);
    for (; done < bytes; done *= 2) backend_.copy(data + done, data, std::min(done, bytes - done));
    return data;
  }

  Matrix random_rows(int heads) {
    const DType type = backend_.traits().activation_type;
    const int cols = heads * shape_.heads.size;
    return {random_bytes(size_of(type) * shape_.tokens() * cols), type, shape_.tokens(), cols,
            cols};
  }

  template <class Enqueue>
  double median_seconds(Enqueue enqueue) {
    const std::unique_ptr<Event> done = backend_.make_event();
    std::vector<double> seconds(7);
    for (double& elapsed : seconds) {
      const auto start = std::chrono::steady_clock::now();
      enqueue();
      done->record();
      done->wait();
      elapsed = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
    std::ranges::sort(seconds);
    return seconds[seconds.size() / 2];
  }

  Backend& backend_;
  Shape shape_;
  float scale_;
  std::vector<Buffer> buffers_;
  Matrix qkv_;
  Matrix out_;
  std::vector<int32_t> owners_;
  std::vector<int32_t> indices_;
  std::vector<Position> positions_;
};

void run(const CudaOptions& options, const std::string& filter) {
  fmt::print("{:32}{:>10}  rate\n", "op, heads x size, batch x tokens", "us");
  for (const Shape& shape : shapes()) {
    if (shape.name().find(filter) == std::string::npos) continue;
    const std::unique_ptr<Backend> backend = make_cuda_backend(options);
    const double seconds = Trial(*backend, shape).seconds();
    fmt::print("{:32}{:10.1f}  {}\n", shape.name(), seconds * 1e6, shape.rate(seconds));
  }
}

}  // namespace
}  // namespace foveal

int main(int argc, char** argv) {
  if (const auto reason = foveal::why_no_cuda()) {
    fmt::print(stderr, "{}\n", *reason);
    return 1;
  }
  foveal::CudaOptions options;
  std::string filter;
  for (const std::string& argument : std::vector<std::string>(argv + 1, argv + argc)) {
    if (argument == "--general") {
      options.general_kernels = true;
    } else {
      filter = argument;
    }
  }
  foveal::run(options, filter);
}

#endif
