// Times MoE layers and FP8 GEMMs alone, with random weights. Calls take turns at
// several layers, so the L2 cache holds none of their weights.

#include "cuda_rig.h"

#ifdef FOVEAL_WITH_CUDA

#include <string_view>

#include "ops/random_matrix.h"

namespace foveal {
namespace {

constexpr int kRowCounts[] = {1, 2, 4, 8, 16, 32, 64, 128, 256, 2048, 8192};
constexpr int kMostRows = 8192;
constexpr int kCalls = 12;

/// With FP8 activations, where the GPU has them. Their rounding is timed too.
Weight random_fp8(CudaRig& rig, int rows, int cols) {
  const float spread = std::sqrt(3.0f / static_cast<float>(cols));
  const Weight weight = random_matrix(WeightFormat::block_fp8(), 1, rows, cols, spread);
  return rig.backend().traits().fp8_activations ? weight.with_fp8_activations() : weight;
}

/// Prints the microseconds of one call, for each count of rows.
template <class Op>
void print_times(CudaRig& rig, std::string_view name,
                 const std::vector<std::unique_ptr<Op>>& layers, int inputs, int outputs) {
  rig.backend().finish_loading();
  // The rig's values repeat, and with this stride its rows do not.
  const Matrix in = rig.random_activations(kMostRows, inputs + 8).col_range(0, inputs);
  const Matrix out = rig.random_activations(kMostRows, outputs);
  fmt::print("{:24}", name);
  for (const int rows : kRowCounts) {
    const int calls = rows > 256 ? 2 : kCalls;
    const double seconds = rig.median_graph_seconds([&] {
      for (int i = 0; i < calls; ++i) {
        layers[i % layers.size()]->run(in.row_range(i * rows % kMostRows, rows),
                                       out.row_range(0, rows));
      }
    });
    fmt::print("{:8.1f}", seconds / calls * 1e6);
  }
  fmt::print("\n");
}

/// As in Qwen3-VL-30B-A3B.
void time_experts(bool fp8) {
  constexpr int kExperts = 128;
  constexpr int kChannels = 2048;
  constexpr int kWidth = 768;
  CudaRig rig;
  const auto weight = [&](int rows, int cols) {
    return fp8 ? random_fp8(rig, rows, cols) : rig.random_weight(rows, cols);
  };
  std::vector<std::unique_ptr<Experts>> layers(3);
  for (std::unique_ptr<Experts>& layer : layers) {
    layer = rig.backend().make<Experts>(
        {.router = rig.random_weight(kExperts, kChannels),
         .routed = {kExperts, {weight(2 * kWidth, kChannels), weight(kChannels, kWidth)}},
         .active = 8,
         .max_rows = kMostRows});
  }
  print_times(rig, fp8 ? "30B-A3B experts, FP8" : "30B-A3B experts", layers, kChannels, kChannels);
}

void time_fp8_gemm(int rows, int cols, bool gated = false) {
  CudaRig rig;
  std::vector<std::unique_ptr<Linear>> layers(kCalls);
  for (std::unique_ptr<Linear>& layer : layers) {
    layer = rig.backend().make<Linear>({.weight = random_fp8(rig, rows, cols),
                                        .activation = gated ? Activation::kSilu : Activation::kNone,
                                        .gated = gated,
                                        .max_rows = kMostRows});
  }
  print_times(rig, fmt::format("FP8 {}x{}{}", rows, cols, gated ? ", gated" : ""), layers, cols,
              gated ? rows / 2 : rows);
}

void print_table() {
  fmt::print("{:24}", "us, by rows");
  for (const int rows : kRowCounts) fmt::print("{:8}", rows);
  fmt::print("\n");
  for (const bool fp8 : {false, true}) time_experts(fp8);
  time_fp8_gemm(5120, 2048);
  time_fp8_gemm(2048, 4096);
  time_fp8_gemm(24576, 4096, true);
  time_fp8_gemm(4096, 12288);
}

}  // namespace
}  // namespace foveal

int main() { return foveal::run_cuda_benchmark(foveal::print_table); }

#endif
