#pragma once

#include <cstdint>

namespace foveal {

/// Host memory, with strides in elements. Neither side need be aligned.
struct Transposition {
  const void* from = nullptr;  // [rows, cols]
  int64_t from_stride = 0;
  void* to = nullptr;  // [cols, rows]
  int64_t to_stride = 0;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t element_bytes = 0;  // 1, 2 or 4.
};

/// Fast where `rows` cache lines fit in the cache.
void transpose(const Transposition& job);

}  // namespace foveal
