// What the CPU back end promises beyond the op suite.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <numeric>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/thread_pool.h"
#include "base/error.h"
#include "ops/random_matrix.h"
#include "tests/backends/attention_rig.h"

namespace foveal {
namespace {

TEST(ThreadPool, RunsEveryTaskOnceAndNoThreadTwiceAtOnce) {
  for (const int threads : {1, 2, 9}) {
    cpu::ThreadPool pool(threads);
    std::vector<std::atomic<bool>> busy(threads);
    for (int job = 0; job < 2000; ++job) {
      std::vector<int> runs(job % 23);
      pool.run(job % 23, [&](int task, int thread) {
        EXPECT_FALSE(busy.at(thread).exchange(true));
        ++runs.at(task);
        busy[thread] = false;
      });
      ASSERT_EQ(std::ranges::count(runs, 1), job % 23) << "in job " << job;
    }
  }
}

TEST(ThreadPool, WakesSleepingWorkersAndItsCaller) {
  cpu::ThreadPool pool(3);
  for (int job = 0; job < 3; ++job) {
    usleep(5000);
    std::atomic<int> started = 0;
    std::atomic<int> finished = 0;
    pool.run(3, [&](int /*task*/, int thread) {
      for (++started; started < 3;) usleep(100);
      if (thread != 0) usleep(5000);
      ++finished;
    });
    EXPECT_EQ(finished, 3);
  }
}

TEST(ThreadPool, PassesOnAnErrorAndGoesOnWorking) {
  cpu::ThreadPool pool(3);
  const auto fail = [](int task, int /*thread*/) {
    if (task % 7 == 6) throw LoadError("task {}", task);
  };
  EXPECT_THROW(pool.run(50, fail), LoadError);
  std::atomic<int> runs = 0;
  pool.run(50, [&](int /*task*/, int /*thread*/) { ++runs; });
  EXPECT_EQ(runs, 50);
}

TEST(CpuBackend, LargeAllocationsCostNothingUntilTouched) {
  constexpr size_t kBytes = size_t{64} << 20;
  const auto backend = make_cpu_backend({.threads = 1});
  const Buffer buffer = backend->allocate(kBytes);
  backend->fill(buffer.get(), 1, 1);
  std::vector<unsigned char> pages(kBytes / getpagesize());
  ASSERT_EQ(mincore(buffer.get(), kBytes, pages.data()), 0);
  const auto resident = std::ranges::count_if(pages, [](int page) { return (page & 1) != 0; });
  EXPECT_GE(resident, 1);
  EXPECT_LE(resident * getpagesize(), 2 << 20);
}

/// Prefills a gated product and a windowed attention, `chunk` tokens at a time.
Table prefill(int threads, int chunk, const WeightFormat& format) {
  constexpr int kTokens = 300;
  constexpr Heads kHeads{6, 2, 40};
  const auto backend = make_cpu_backend({.threads = threads});
  const auto linear = backend->make<Linear>({.weight = random_matrix(format, 1, 800, 604, 0.1f),
                                             .bias = random_weight(2, 1, 800),
                                             .activation = Activation::kSilu,
                                             .gated = true,
                                             .max_rows = kTokens});
  const auto attention = backend->make<PagedAttention>({.heads = kHeads,
                                                        .scale = scale_for(kHeads),
                                                        .window_tokens = 150,
                                                        .max_tokens = kTokens,
                                                        .max_sequences = 1,
                                                        .max_context = kTokens});
  backend->finish_loading();
  const DeviceMatrix in(*backend, DType::kFloat32, random_table(3, kTokens, 604, DType::kFloat32));
  const DeviceMatrix qkv(*backend, DType::kFloat32, kTokens, 400);
  const DeviceMatrix out(*backend, DType::kFloat32, kTokens, 240);
  const size_t page_bytes = attention->token_bytes() * backend->traits().block_tokens;
  const Buffer arena = backend->allocate(20 * page_bytes);
  const std::vector<int32_t> zeros(kTokens);
  std::vector<int32_t> counting(kTokens + 1);
  std::iota(counting.begin(), counting.end(), 0);

  for (int first = 0; first < kTokens; first += chunk) {
    const int32_t starts[] = {0, chunk};
    linear->run(in.view().row_range(first, chunk), qkv.view().row_range(first, chunk));
    attention->run({.tokens = chunk,
                    .sequences = 1,
                    .max_query_tokens = chunk,
                    .groups = 1,
                    .query_starts = starts,
                    .context_lengths = &counting[first + chunk],
                    .table_starts = zeros.data(),
                    .pages = &counting[1],
                    .token_sequences = zeros.data(),
                    .token_indices = &counting[first],
                    .last_visible = &counting[first]},
                   {arena.get(), page_bytes, 20}, qkv.view().row_range(first, chunk),
                   out.view().row_range(first, chunk));
  }
  return out.read();
}

TEST(CpuBackend, BitsDoNotDependOnChunksOrThreads) {
  for (const WeightFormat& format : {WeightFormat(), WeightFormat::row_fp8(), WeightFormat::nvfp4(),
                                     WeightFormat::int4(64, WeightFormat::Scale::kFloat16, true)}) {
    const Table whole = prefill(1, 300, format);
    for (const int chunk : {1, 5, 25, 100}) {
      for (const int threads : {2, 16}) {
        if (format.quantized() && threads == 16 && chunk < 25) continue;
        EXPECT_TRUE(is_close(prefill(threads, chunk, format), whole, {}))
            << format.describe() << " in chunks of " << chunk << " on " << threads << " threads";
      }
    }
  }
}

/// A picture's attention, when another of `rows_before` patches is encoded in the same pass.
Table picture_after(int rows_before) {
  constexpr int kRows = 70;
  constexpr Heads kHeads{2, 2, 40};
  const int rows = rows_before + kRows;
  const auto backend = make_cpu_backend({.threads = 2});
  const auto attention = backend->make<SegmentAttention>(
      {.heads = kHeads, .scale = scale_for(kHeads), .max_tokens = rows});
  backend->finish_loading();
  Table values = random_table(4, rows, 240, DType::kFloat32);
  const Table own = random_table(5, kRows, 240, DType::kFloat32);
  std::ranges::copy_backward(own.values, values.values.end());
  const DeviceMatrix qkv(*backend, DType::kFloat32, values);
  const DeviceMatrix out(*backend, DType::kFloat32, rows, 80);
  const std::vector<int32_t> starts = {0, rows_before, rows};
  attention->run({starts, starts.data()}, nullptr, qkv.view(), out.view());
  return out.read().row_range(rows_before, kRows);
}

TEST(CpuBackend, APicturesBitsDoNotDependOnThoseEncodedBesideIt) {
  for (const int rows_before : {4, 24, 48, 100}) {
    EXPECT_TRUE(is_close(picture_after(rows_before), picture_after(1), {})) << rows_before;
  }
}

}  // namespace
}  // namespace foveal
