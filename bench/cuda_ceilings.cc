// Prints, as one line of JSON, how fast the card reads its memory and multiplies large matrices of
// random bfloat16 values.

#include "cuda_rig.h"

#ifdef FOVEAL_WITH_CUDA

#include "backends/cuda/read_bandwidth.h"

namespace foveal {
namespace {

struct ProductRates {
  double burst;      // Over about a tenth of a second.
  double sustained;  // After more than a second at the power limit.
};

ProductRates operations_per_second(CudaRig& rig) {
  constexpr int kSize = 8192;
  const auto product =
      rig.backend().make_linear({.weight = rig.random_weight(kSize, kSize), .max_rows = kSize});
  rig.backend().finish_loading();
  const Matrix in = rig.random_activations(kSize, kSize);
  const Matrix out = rig.random_activations(kSize, kSize);
  const auto rate = [&](int products) {
    const double seconds = rig.median_seconds([&] {
      for (int i = 0; i < products; ++i) product->run(in, out);
    });
    return 2.0 * kSize * kSize * kSize * products / seconds;
  };
  const double burst = rate(8);
  rate(100);
  return {burst, rate(50)};
}

void print_ceilings() {
  CudaRig rig;
  const double bandwidth = measure_cuda_read_bandwidth({});
  const ProductRates rates = operations_per_second(rig);
  fmt::println(R"({{"device": {:?}, "read_gb_per_s": {:.0f}, "bf16_tflops": {:.0f}, )"
               R"("sustained_bf16_tflops": {:.0f}}})",
               rig.backend().traits().name, bandwidth / 1e9, rates.burst / 1e12,
               rates.sustained / 1e12);
}

}  // namespace
}  // namespace foveal

int main() { return foveal::run_cuda_benchmark(foveal::print_ceilings); }

#endif
