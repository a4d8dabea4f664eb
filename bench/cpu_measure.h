#pragma once

// What the CPU benchmarks share: a timer, random operands, and the rates at which all cores read
// memory and multiply.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <functional>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/thread_pool.h"
#include "backends/host/memory.h"
#include "base/error.h"

#ifdef __x86_64__
#define FOVEAL_WIDEST_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define FOVEAL_WIDEST_VECTORS
#endif

namespace foveal {

inline double best_seconds(int repeats, const std::function<void()>& work) {
  double best = 1e9;
  for (int i = 0; i < repeats; ++i) {
    const auto start = std::chrono::steady_clock::now();
    work();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    best = std::min(best, taken.count());
  }
  return best;
}

/// Sums `count` words, as `streams` equal parts read side by side.
FOVEAL_WIDEST_VECTORS static uint64_t sum_words(const uint64_t* words, size_t count, int streams,
                                                bool prefetch) {
  using Words = uint64_t __attribute__((vector_size(32), may_alias));
  const size_t part = count / streams;
  Words sums[2] = {};
  for (size_t i = 0; i < part; i += 16) {
    for (const uint64_t* next = words + i; next < words + count; next += part) {
      if (prefetch) {
        __builtin_prefetch(next + 128);
        __builtin_prefetch(next + 136);
      }
      const auto* lines = reinterpret_cast<const Words*>(next);
      sums[0] += lines[0] + lines[1];
      sums[1] += lines[2] + lines[3];
    }
  }
  sums[0] += sums[1];
  return sums[0][0] + sums[0][1] + sums[0][2] + sums[0][3];
}

/// The best of several patterns, over far more memory than the caches hold.
inline double read_bytes_per_second(int threads) {
  constexpr size_t kTaskWords = size_t{1} << 19;
  const int tasks = std::max(256, 16 * threads);
  const size_t bytes = tasks * kTaskWords * sizeof(uint64_t);
  const Buffer buffer = allocate_host_memory(bytes);
  auto* words = reinterpret_cast<uint64_t*>(buffer.get());
  cpu::ThreadPool pool(threads);
  pool.run(tasks, [&](int task, int /*thread*/) {
    std::fill_n(words + task * kTaskWords, kTaskWords, task + 1);
  });
  double best = 1e9;
  for (const int streams : {1, 2, 4, 8}) {
    for (const bool prefetch : {false, true}) {
      const auto read = [&](int task, int /*thread*/) {
        FOVEAL_CHECK(sum_words(words + task * kTaskWords, kTaskWords, streams, prefetch) ==
                     (task + 1) * kTaskWords);
      };
      best = std::min(best, best_seconds(3, [&] { pool.run(tasks, read); }));
    }
  }
  return bytes / best;
}

inline Weight random_weight(int rows, int cols, float mean = 0) {
  static uint64_t count = 0;
  return {RandomValues{random_bits(1, ++count), mean, std::sqrt(3.0f / cols)}, rows, cols};
}

/// Activations, which begin with a variance of 1.
class Rows {
 public:
  Rows(Backend& backend, int rows, int cols)
      : memory_(backend.allocate(sizeof(float) * rows * cols)), cols_(cols) {
    Weight(RandomValues{.key = 1, .spread = 1.73f}, rows, cols)
        .read(DType::kFloat32, memory_.get());
  }

  Matrix first(int rows) const { return {memory_.get(), DType::kFloat32, rows, cols_, cols_}; }

 private:
  Buffer memory_;
  int cols_;
};

/// Operations a second, on all cores.
inline double large_matmul_rate() {
  constexpr int kSide = 2048;
  const auto backend = make_cpu_backend({.model_type = DType::kFloat32});
  const auto op = backend->make<Linear>({.weight = random_weight(kSide, kSide), .max_rows = kSide});
  backend->finish_loading();
  const Rows in(*backend, kSide, kSide);
  const Rows out(*backend, kSide, kSide);
  return 2 * std::pow(kSide, 3) /
         best_seconds(4, [&] { op->run(in.first(kSide), out.first(kSide)); });
}

}  // namespace foveal
