#include "backends/cpu/delta_kernels.h"

#include <cmath>
#include <limits>
#include <numbers>
#include <string_view>

#include "backends/cpu/simd/targets.h"

// Highway includes this file again for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/delta_kernels.cc"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace foveal::cpu::delta::HWY_NAMESPACE {
namespace {

#include "backends/cpu/simd/vectors-inl.h"

/// Columns of the state that are updated together, in vectors: enough to hide a multiply's latency.
constexpr int kStrip = kStatePanel / kPanel;

HWY_INLINE Vector silu(Vector x) {
  return x / (splat(1) + exponential(hn::Min(hn::Neg(x), splat(88))));
}

void convolve(const ConvolutionStep& step) {
  for (int i = 0; i < step.count; i += kLanes) {
    const int left = step.count - i;
    const auto weight = [&](int tap) HWY_ATTR {
      return load_some(step.weights + tap * step.weight_stride + i, left);
    };
    Vector newer = load_some(step.in + i, left);
    Vector sum = newer * weight(step.taps - 1);
    for (int tap = step.taps - 2; tap >= 0; --tap) {
      float* slot = step.history + tap * step.count + i;
      const Vector older = load_some(slot, left);
      store_some(newer, slot, left);
      sum = hn::MulAdd(older, weight(tap), sum);
      newer = older;
    }
    store_some(silu(sum), step.out + i, left);
  }
}

void scale_to_length(float length, float* head, int count) {
  Vector squares = splat(0);
  for (int i = 0; i < count; i += kLanes) {
    const Vector values = load_some(head + i, count - i);
    squares = hn::MulAdd(values, values, squares);
  }
  const Vector factor = splat(length / std::sqrt(hn::ReduceSum(kFloats, squares) + 1e-6f));
  for (int i = 0; i < count; i += kLanes) {
    store_some(factor * load_some(head + i, count - i), head + i, count - i);
  }
}

HWY_INLINE void update_strip(const DeltaStep& step, int column) {
  const int rows = step.key_size;
  const float* keys = step.key;
  const float* queries = step.query;
  float* state = step.state + column / kStatePanel * rows * kStatePanel + column % kStatePanel;
  const Vector decay = splat(step.decay);

  Vector sums[kStrip];
  for (Vector& sum : sums) sum = splat(0);
  for (int i = 0; i < rows; ++i) {
    HWY_UNROLL(4)
    for (int j = 0; j < kStrip; ++j) {
      sums[j] = hn::MulAdd(splat(keys[i]), load(state + i * kStatePanel + j * kLanes), sums[j]);
    }
  }

  Vector changes[kStrip];
  HWY_UNROLL(4)
  for (int j = 0; j < kStrip; ++j) {
    const Vector value = load(step.value + column + j * kLanes);
    changes[j] = splat(step.beta) * hn::NegMulAdd(decay, sums[j], value);
    sums[j] = splat(0);
  }
  for (int i = 0; i < rows; ++i) {
    const Vector key = splat(keys[i]);
    const Vector query = splat(queries[i]);
    HWY_UNROLL(4)
    for (int j = 0; j < kStrip; ++j) {
      float* entries = state + i * kStatePanel + j * kLanes;
      const Vector updated = hn::MulAdd(key, changes[j], decay * load(entries));
      store(updated, entries);
      sums[j] = hn::MulAdd(query, updated, sums[j]);
    }
  }
  HWY_UNROLL(4)
  for (int j = 0; j < kStrip; ++j) store(sums[j], step.out + column + j * kLanes);
}

void update(const DeltaStep& step) {
  for (int column = 0; column < step.panels * kStatePanel; column += kStrip * kLanes) {
    update_strip(step, column);
  }
}

void gate(const float* values, const float* gates, float* out, int count) {
  for (int i = 0; i < count; i += kLanes) {
    const int left = count - i;
    store_some(load_some(values + i, left) * silu(load_some(gates + i, left)), out + i, left);
  }
}

DeltaKernels make_delta_kernels() {
  return {.convolve = convolve, .scale_to_length = scale_to_length, .update = update, .gate = gate};
}

}  // namespace
}  // namespace foveal::cpu::delta::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace foveal::cpu {
namespace delta {

HWY_EXPORT(make_delta_kernels);

}  // namespace delta

DeltaKernels delta_kernels_like(const Kernels& kernels) {
  using namespace delta;
  const bool baseline = std::string_view(kernels.name) == hwy::TargetName(HWY_STATIC_TARGET);
  return baseline ? HWY_STATIC_DISPATCH(make_delta_kernels)()
                  : HWY_DYNAMIC_DISPATCH(make_delta_kernels)();
}

}  // namespace foveal::cpu
#endif
