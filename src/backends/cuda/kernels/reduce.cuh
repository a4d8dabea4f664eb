#pragma once

// Reductions in a fixed order, so that equal inputs give equal bits. Every thread gets the result.

namespace foveal::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xffffffff;

struct Sum {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Largest {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return max(a, b);
  }
};

template <class T, class Combine>
__device__ T warp_reduce(T value, Combine combine) {
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

/// Over a block of whole warps, all of whose threads call it. `identity` changes no value.
template <class T, class Combine>
__device__ T block_reduce(T value, Combine combine, T identity = T{}) {
  __shared__ T of_warp[kWarpSize];
  const unsigned lane = threadIdx.x % kWarpSize;
  value = warp_reduce(value, combine);
  if (lane == 0) of_warp[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  value = lane < blockDim.x / kWarpSize ? of_warp[lane] : identity;
  __syncthreads();
  return warp_reduce(value, combine);
}

}  // namespace foveal::cuda
