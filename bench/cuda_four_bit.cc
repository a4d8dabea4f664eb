// Times GEMMs and MoE layers with 4-bit weights beside 16-bit ones, at the shapes of Qwen3-VL-8B
// and Qwen3.5-35B-A3B. Calls take turns at several layers, so the L2 cache holds none of their
// weights.

#include "cuda_rig.h"

#ifdef FOVEAL_WITH_CUDA

#include <string_view>

#include "ops/random_matrix.h"

namespace foveal {
namespace {

constexpr int kRowCounts[] = {1, 4, 8, 16, 32, 64, 128, 256, 512, 2048, 8192};
constexpr int kMostRows = 8192;

/// Prints the microseconds of one call, for each count of rows.
template <class Op>
void print_times(CudaRig& rig, std::string_view name, const typename Op::Spec& spec, int layers,
                 int inputs, int outputs) {
  std::vector<std::unique_ptr<Op>> ops(layers);
  for (std::unique_ptr<Op>& op : ops) op = rig.backend().make<Op>(spec);
  rig.backend().finish_loading();
  // The rig's values repeat, and with this stride its rows do not.
  const Matrix in = rig.random_activations(kMostRows, inputs + 64).col_range(0, inputs);
  const Matrix out = rig.random_activations(kMostRows, outputs);
  fmt::print("  {:10}", name);
  for (const int rows : kRowCounts) {
    const int calls = rows > 256 ? 3 : 48;
    const double seconds = rig.median_graph_seconds([&] {
      for (int i = 0; i < calls; ++i) {
        ops[i % layers]->run(in.row_range(i * rows % kMostRows, rows), out.row_range(0, rows));
      }
    });
    fmt::print("{:8.1f}", seconds / calls * 1e6);
  }
  fmt::print("\n");
}

/// A weight that keeps the variance of its input.
Weight unit_matrix(const WeightFormat& format, int rows, int cols) {
  return random_matrix(format, rows, rows, cols, std::sqrt(3.0f / static_cast<float>(cols)));
}

void time_gemm(const WeightFormat& format, std::string_view name, int inputs, int outputs,
               bool gated = false) {
  CudaRig rig;
  const Weight weight = unit_matrix(format, gated ? 2 * outputs : outputs, inputs);
  const auto layers = static_cast<int>(ceil_div(int64_t{400} << 20, weight.size()));
  print_times<Linear>(rig, name,
                      {.weight = weight,
                       .activation = gated ? Activation::kSilu : Activation::kNone,
                       .gated = gated,
                       .max_rows = kMostRows},
                      layers, inputs, outputs);
}

void time_experts(const WeightFormat& format) {
  constexpr int kExperts = 256;
  constexpr int kChannels = 2048;
  constexpr int kWidth = 512;
  CudaRig rig;
  const Experts::Expert expert{unit_matrix(format, 2 * kWidth, kChannels),
                               unit_matrix(format, kChannels, kWidth)};
  print_times<Experts>(rig, "experts",
                       {.router = rig.random_weight(kExperts, kChannels),
                        .routed = {kExperts, expert},
                        .active = 8,
                        .shared_gate = rig.random_weight(1, kChannels),
                        .shared = expert,
                        .max_rows = kMostRows},
                       2, kChannels, kChannels);
}

void print_table() {
  fmt::print("{:12}", "us, by rows");
  for (const int rows : kRowCounts) fmt::print("{:8}", rows);
  fmt::print("\n");
  for (const WeightFormat& format : {WeightFormat::int4(128, WeightFormat::Scale::kBfloat16, false),
                                     WeightFormat::nvfp4(), WeightFormat{}}) {
    fmt::print("{}\n", format.quantized() ? format.describe() : "bfloat16");
    time_gemm(format, "qkv", 4096, 6144);
    time_gemm(format, "o", 4096, 4096);
    time_gemm(format, "gate+up", 4096, 12288, true);
    time_gemm(format, "down", 12288, 4096);
    time_experts(format);
  }
}

}  // namespace
}  // namespace foveal

int main() { return foveal::run_cuda_benchmark(foveal::print_table); }

#endif
