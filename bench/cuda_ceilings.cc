// Prints, as one line of JSON, how fast the card reads its memory and multiplies large matrices of
// random bfloat16 values.

#include "cuda_rig.h"

#ifdef FOVEAL_WITH_CUDA

#include "backends/cuda/read_bandwidth.h"

namespace foveal {
namespace {

/// A burst of about a tenth of a second; a card at its power limit sustains less.
double operations_per_second(CudaRig& rig) {
  constexpr int kSize = 8192;
  constexpr int kProducts = 8;
  const auto product =
      rig.backend().make_linear({.weight = rig.random_weight(kSize, kSize), .max_rows = kSize});
  rig.backend().finish_loading();
  const Matrix in = rig.random_activations(kSize, kSize);
  const Matrix out = rig.random_activations(kSize, kSize);
  const double seconds = rig.median_seconds([&] {
    for (int i = 0; i < kProducts; ++i) product->run(in, out);
  });
  return 2.0 * kSize * kSize * kSize * kProducts / seconds;
}

void print_ceilings() {
  CudaRig rig;
  const double bandwidth = measure_cuda_read_bandwidth({});
  fmt::print("{{\"device\": {:?}, \"read_gb_per_s\": {:.0f}, \"bf16_tflops\": {:.0f}}}\n",
             rig.backend().traits().name, bandwidth / 1e9, operations_per_second(rig) / 1e12);
}

}  // namespace
}  // namespace foveal

int main() { return foveal::run_cuda_benchmark(foveal::print_ceilings); }

#endif
