#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "base/dtype.h"

namespace foveal::cuda {

template <class T, int kWidth>
struct Instance {};

template <class T, class Choose>
auto choose_by_width(int width, Choose choose) {
  if (width == 64) return choose(Instance<T, 64>());
  if (width == 128) return choose(Instance<T, 128>());
  if (width == 256) return choose(Instance<T, 256>());
  return choose(Instance<T, 512>());
}

/// Calls `choose` with the Instance for a 16-bit type and a result of `paged_width_for`.
template <class Choose>
auto choose_paged_instance(DType dtype, int width, Choose choose) {
  return dtype == DType::kFloat16 ? choose_by_width<__half>(width, choose)
                                  : choose_by_width<__nv_bfloat16>(width, choose);
}

/// The same for a result of `width_for`.
template <class Choose>
auto choose_instance(DType dtype, int width, Choose choose) {
  if (width != 80) return choose_paged_instance(dtype, width, choose);
  return dtype == DType::kFloat16 ? choose(Instance<__half, 80>())
                                  : choose(Instance<__nv_bfloat16, 80>());
}

}  // namespace foveal::cuda
