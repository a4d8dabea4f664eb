#include "backends/cpu/kernels.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

#include "backends/cpu/simd/targets.h"
#include "base/types.h"

// Highway includes this file again for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels.cc"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::HWY_NAMESPACE {
namespace {

#include "backends/cpu/simd/vectors-inl.h"

#include "backends/cpu/simd/matmul-inl.h"
#include "backends/cpu/simd/nibbles-inl.h"
#include "backends/cpu/simd/rows-inl.h"
#include "backends/cpu/simd/softmax-inl.h"

Kernels make_kernels() {
  return {.name = hwy::TargetName(HWY_TARGET),
          .tile_panels = panels_beside(kTileRows),
          .multiply = multiply,
          .multiply_nibbles = multiply_nibbles,
          .dequantize_nibbles = dequantize_nibbles,
          .finish = finish,
          .dequantize = dequantize,
          .widen = widen,
          .narrow = narrow,
          .scale = scale,
          .add_scaled = add_scaled,
          .normalize = normalize,
          .cap_scores = cap_scores,
          .weigh_scores = weigh_scores,
          .summarize = summarize,
          .mass_from = mass_from,
          .list_from = list_from};
}

}  // namespace
}  // namespace foveal::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {

HWY_EXPORT(make_kernels);

Kernels best_kernels() { return HWY_DYNAMIC_DISPATCH(make_kernels)(); }

Kernels baseline_kernels() { return HWY_STATIC_DISPATCH(make_kernels)(); }

}  // namespace foveal::cpu
#endif
