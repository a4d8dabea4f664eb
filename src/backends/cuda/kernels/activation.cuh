#pragma once

#include "ops/linear.h"

namespace foveal::cuda {

/// SiLU, or the tanh or quick GELU, without a branch: x × sigmoid(x × (linear + cubic × x²)).
struct SigmoidGate {
  float linear;
  float cubic;

  FOVEAL_HOST_DEVICE static SigmoidGate of(Activation activation) {
    if (activation == Activation::kSilu) return {1, 0};
    if (activation == Activation::kGeluQuick) return {1.702f, 0};
    return {1.59576912f, 0.07135481f};
  }

  __device__ float operator()(float x) const {
    const float y = __fmul_rn(x, fmaf(__fmul_rn(cubic, x), x, linear));
    return __fdividef(x, __fadd_rn(1, __expf(-y)));
  }
};

__device__ inline float activated(Activation activation, float x) {
  if (activation == Activation::kNone) return x;
  if (activation == Activation::kGeluExact) return 0.5f * x * erfcf(-0.70710678f * x);
  if (activation == Activation::kGeluQuick) return __fdividef(x, 1 + __expf(-1.702f * x));
  // Both others are x × sigmoid(y), since 1 + tanh(u) = 2 sigmoid(2u).
  const float y = activation == Activation::kSilu ? x : x * (1.59576912f + 0.07135481f * x * x);
  return __fdividef(x, 1 + __expf(-y));
}

}  // namespace foveal::cuda
