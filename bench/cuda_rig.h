#pragma once

// What the CUDA benchmarks share.

#include <fmt/format.h>

#ifdef FOVEAL_WITH_CUDA

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>
#include <numeric>
#include <vector>

#include "backends/cuda/cuda_backend.h"
#include "base/error.h"

namespace foveal {

inline Rope rope_for(const Heads& heads) {
  Rope rope;
  for (int pair = 0; pair < heads.size / 2; ++pair) {
    rope.frequencies.push_back(std::pow(1e6f, -2.0f * pair / heads.size));
    rope.axes.push_back(pair % 3);
  }
  return rope;
}

inline std::vector<int32_t> multiples(int step, int count) {
  std::vector<int32_t> values(count);
  for (int i = 0; i < count; ++i) values[i] = i * step;
  return values;
}

/// A CUDA back end, memory on it that lasts as long, and a clock.
class CudaRig {
 public:
  explicit CudaRig(const CudaOptions& options = {}) : backend_(make_cuda_backend(options)) {}

  Backend& backend() { return *backend_; }

  template <class T>
  T* upload(const std::vector<T>& values) {
    std::byte* data = allocate(values.size() * sizeof(T));
    backend_->upload(data, values.data(), values.size() * sizeof(T));
    return reinterpret_cast<T*>(data);
  }

  /// Up to a million random values of variance 1, repeated.
  std::byte* random_bytes(DType dtype, size_t bytes) {
    std::vector<std::byte> seed(std::min(bytes, size_of(dtype) << 20));
    Weight(RandomValues{.key = next_key(), .spread = std::sqrt(3.0f)}, 1,
           static_cast<int64_t>(seed.size() / size_of(dtype)))
        .read(dtype, seed.data());
    std::byte* data = allocate(bytes);
    backend_->upload(data, seed.data(), seed.size());
    for (size_t done = seed.size(); done < bytes; done *= 2) {
      backend_->copy(data + done, data, std::min(done, bytes - done));
    }
    return data;
  }

  Matrix random_matrix(DType dtype, int rows, int cols) {
    return {random_bytes(dtype, size_of(dtype) * rows * cols), dtype, rows, cols, cols};
  }

  Matrix random_activations(int rows, int cols) {
    return random_matrix(backend_->traits().activation_type, rows, cols);
  }

  /// A weight that keeps the variance of its input.
  Weight random_weight(int rows, int cols) {
    const float spread = std::sqrt(3.0f / static_cast<float>(cols));
    return {RandomValues{.key = next_key(), .spread = spread}, rows, cols};
  }

  /// Sequences of one length, in consecutive pages after the scratch page.
  DeviceBatch make_batch(int sequences, int new_tokens, int context) {
    const int table_pages = ceil_div(context, backend_->traits().block_tokens);
    std::vector<PageId> pages(size_t{1} * sequences * table_pages);
    std::iota(pages.begin(), pages.end(), kScratchPage + 1);
    std::vector<int32_t> owners;
    std::vector<int32_t> indices;
    std::vector<Position> positions;
    for (int row = 0; row < sequences * new_tokens; ++row) {
      const int index = context - new_tokens + row % new_tokens;
      owners.push_back(row / new_tokens);
      indices.push_back(index);
      positions.push_back({index, index, index});
    }
    return {.tokens = sequences * new_tokens,
            .sequences = sequences,
            .decode_sequences = new_tokens == 1 ? sequences : 0,
            .max_query_tokens = new_tokens,
            .groups = 1,
            .query_starts = upload(multiples(new_tokens, sequences + 1)),
            .context_lengths = upload(std::vector<int32_t>(sequences, context)),
            .table_starts = upload(multiples(table_pages, sequences)),
            .pages = upload(pages),
            .token_sequences = upload(owners),
            .token_indices = upload(indices),
            .last_visible = upload(indices),
            .positions = upload(positions)};
  }

  double median_seconds(const std::function<void()>& enqueue) {
    const std::unique_ptr<Event> done = backend_->make_event();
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

  /// The same for the work as a captured graph.
  double median_graph_seconds(const std::function<void()>& enqueue) {
    const std::unique_ptr<Graph> graph = backend_->capture(enqueue);
    return median_seconds([&] { graph->launch(); });
  }

 private:
  std::byte* allocate(size_t bytes) {
    return buffers_.emplace_back(backend_->allocate(bytes)).get();
  }
  uint64_t next_key() { return random_bits(0, keys_++); }

  std::unique_ptr<Backend> backend_;
  std::vector<Buffer> buffers_;
  uint64_t keys_ = 0;
};

/// Runs a benchmark, or says why it cannot. Returns the exit status.
inline int run_cuda_benchmark(const std::function<void()>& benchmark) {
  try {
    benchmark();
    return 0;
  } catch (const Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}

}  // namespace foveal

#else

int main() {  // NOLINT(misc-definitions-in-headers): each benchmark is one source.
  fmt::print(stderr, "this benchmark was built without CUDA; configure with FOVEAL_NVCC set\n");
  return 1;
}

#endif
