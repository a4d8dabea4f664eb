#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "backends/cuda/kernels/packs.h"

// Reading and writing the elements of a Matrix in a kernel.

namespace foveal::cuda {

/// Elements that one instruction loads or stores. They are held as words, so that two of 16 bits
/// share a register.
template <class T, int kWidth>
struct alignas(sizeof(T) * kWidth < 16 ? sizeof(T) * kWidth : 16) Pack {
  using Word = std::conditional_t<kWidth == 1, T, uint32_t>;
  Word words[sizeof(T) * kWidth / sizeof(Word)];

  __device__ float operator[](int i) const {
    T values[kWidth];
    memcpy(values, words, sizeof words);
    return static_cast<float>(values[i]);
  }

  /// The pack of `value(i)` for each i.
  template <class Value>
  __device__ static Pack of(Value value) {
    T values[kWidth];
#pragma unroll
    for (int i = 0; i < kWidth; ++i) values[i] = static_cast<T>(value(i));
    Pack pack;
    memcpy(pack.words, values, sizeof values);
    return pack;
  }
};

/// One row of a matrix of T, as packs.
template <class T, int kWidth>
__device__ Pack<T, kWidth>* packs_of(const Matrix& matrix, int64_t row) {
  return reinterpret_cast<Pack<T, kWidth>*>(static_cast<T*>(matrix.data) + row * matrix.stride);
}

__device__ inline float load(const Matrix& matrix, int64_t row, int col) {
  if (matrix.dtype == DType::kFloat32) return packs_of<float, 1>(matrix, row)[col][0];
  if (matrix.dtype == DType::kFloat16) return packs_of<half, 1>(matrix, row)[col][0];
  return packs_of<nv_bfloat16, 1>(matrix, row)[col][0];
}

__device__ inline void store(const Matrix& matrix, int64_t row, int col, float value) {
  const int64_t index = row * matrix.stride + col;
  if (matrix.dtype == DType::kFloat32) {
    static_cast<float*>(matrix.data)[index] = value;
  } else if (matrix.dtype == DType::kFloat16) {
    static_cast<half*>(matrix.data)[index] = value;
  } else {
    static_cast<nv_bfloat16*>(matrix.data)[index] = value;
  }
}

}  // namespace foveal::cuda
