#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/thread_pool.h"

namespace foveal::cpu {

/// What every op of one CPU back end shares: the kernels, the threads and the scratch memory.
class Context {
 public:
  explicit Context(const CpuOptions& options);

  DType model_type() const { return model_type_; }
  const Kernels& kernels() const { return kernels_; }

  /// Whether GEMMs of bfloat16 weights run on AMX tiles; see amx.h.
  bool uses_amx() const { return uses_amx_; }
  ThreadPool& pool() { return pool_; }

  /// Ops state their needs when they are made. Scratch holds nothing from one op to the next.
  void reserve_scratch(size_t bytes);
  void reserve_thread_scratch(size_t bytes);
  std::byte* scratch() const { return scratch_.get(); }

  template <class T>
  T* thread_scratch(int thread) const {
    return reinterpret_cast<T*>(thread_scratch_.get() + thread * thread_scratch_bytes_);
  }

  /// Calls `body(i, thread)` for each i below `count`, with `run` consecutive ones to a task.
  template <class Body>
  void for_each_run(int count, int run, const Body& body) {
    pool_.run(ceil_div(count, run), [&](int task, int thread) {
      for (int i = task * run; i < std::min(count, (task + 1) * run); ++i) body(i, thread);
    });
  }

  /// Calls `body(row)` for each row, on as many threads as rows of this width are worth.
  template <class Body>
  void for_each_row(int rows, int cols, const Body& body) {
    for_each_run(rows, ceil_div(kTaskElements, std::max(cols, 1)),
                 [&](int row, int /*thread*/) { body(row); });
  }

 private:
  static constexpr int kTaskElements = 16384;

  ThreadPool pool_;
  DType model_type_;
  Kernels kernels_;
  bool uses_amx_;
  Buffer scratch_;
  size_t scratch_bytes_ = 0;
  Buffer thread_scratch_;
  size_t thread_scratch_bytes_ = 0;
};

/// A row of a matrix on this back end, where all are float32.
inline float* row_of(const Matrix& matrix, int64_t row) {
  return static_cast<float*>(matrix.data) + row * matrix.stride;
}

}  // namespace foveal::cpu
