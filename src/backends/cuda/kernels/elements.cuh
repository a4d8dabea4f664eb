#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

#include "ops/matrix.h"

// Reading and writing the elements of a Matrix in a kernel.

namespace foveal::cuda {

/// Elements that a thread moves at once where rows are aligned.
inline constexpr int kPackWidth = 8;

template <class T, int kWidth>
struct alignas(kWidth == 1 ? sizeof(T) : 16) Pack {
  T values[kWidth];

  __device__ float operator[](int i) const { return static_cast<float>(values[i]); }
  __device__ void set(int i, float value) { values[i] = static_cast<T>(value); }
};

/// Whether every row of `matrix` is a whole number of aligned packs.
inline bool holds_packs(const Matrix& matrix) {
  return reinterpret_cast<uintptr_t>(matrix.data) % 16 == 0 && matrix.stride % kPackWidth == 0 &&
         matrix.cols % kPackWidth == 0;
}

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
  if (matrix.dtype == DType::kFloat32) return packs_of<float, 1>(matrix, row)[col].set(0, value);
  if (matrix.dtype == DType::kFloat16) return packs_of<half, 1>(matrix, row)[col].set(0, value);
  packs_of<nv_bfloat16, 1>(matrix, row)[col].set(0, value);
}

}  // namespace foveal::cuda
