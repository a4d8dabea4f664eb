#pragma once

#include "backends/cuda/attention/kernels.h"
#include "backends/cuda/ptx/primitives.cuh"

namespace foveal::cuda {

/// Two values of T, times the sigmoid of two more.
template <class T>
__device__ __forceinline__ uint32_t gated(uint32_t values, uint32_t gates) {
  const float2 value = unpack<T>(values);
  const float2 gate = unpack<T>(gates);
  return pack<T>(__fdividef(value.x, 1 + __expf(-gate.x)),
                 __fdividef(value.y, 1 + __expf(-gate.y)));
}

/// The values of T in some words, as `write_rounded` takes them.
template <class T>
struct Unpacked {
  const uint32_t* words;

  __device__ __forceinline__ float operator[](int i) const {
    const float2 pair = unpack<T>(words[i / 2]);
    return i % 2 == 0 ? pair.x : pair.y;
  }
};

}  // namespace foveal::cuda
