// Times the CPU back end's GEMMs in each weight format, on the layers of Qwen3-1.7B's shape with
// random weights, beside the machine's read bandwidth. Arguments narrow the formats by name.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <string_view>
#include <vector>

#include "backends/cpu/cpu_backend.h"
#include "base/system.h"
#include "cpu_measure.h"
#include "ops/random_matrix.h"

namespace foveal {
namespace {

constexpr int kHidden = 2048;
constexpr int kMlpWidth = 6144;
constexpr int kQkvWidth = 4096;
constexpr int kMostRows = 256;

struct NamedFormat {
  std::string_view name;
  WeightFormat format;
};

constexpr NamedFormat kFormats[] = {
    {"bf16", {}},
    {"fp8", WeightFormat::block_fp8()},
    {"int4", WeightFormat::int4(128, WeightFormat::Scale::kBfloat16, false)},
    {"int4-zeros-32", WeightFormat::int4(32, WeightFormat::Scale::kFloat16, true)},
    {"nvfp4", WeightFormat::nvfp4()},
};

struct Gemm {
  std::unique_ptr<Linear> op;
  int inputs;
  int outputs;
};

/// One copy of the quantized values, which every layer reads, so that loading is quick.
Weight held(const Weight& weight) {
  if (!weight.format().quantized()) return weight;
  const int64_t row_bytes = weight.format().row_bytes(weight.cols());
  const auto codes = std::make_shared<std::vector<uint8_t>>(weight.rows() * row_bytes);
  weight.read_codes(0, weight.rows(), codes->data());
  const auto read = [=](const WeightRegion& rows, uint8_t* to) {
    std::copy_n(codes->data() + rows.row * row_bytes, rows.rows * row_bytes, to);
  };
  return Weight::quantized(weight.format(),
                           Weight::computed_codes(read, weight.rows(), weight.cols()),
                           {weight.scales(), weight.zero_points(), weight.row_scales()});
}

void time_format(const NamedFormat& named, double read_rate) {
  const std::unique_ptr<Backend> backend = make_cpu_backend({});
  const auto spec = [&](int outputs, int inputs, bool gated) {
    const float spread = std::sqrt(3.0f / static_cast<float>(inputs));
    return Linear::Spec{.weight = held(random_matrix(named.format, 1, gated ? 2 * outputs : outputs,
                                                     inputs, spread)),
                        .activation = gated ? Activation::kSilu : Activation::kNone,
                        .gated = gated,
                        .max_rows = kMostRows};
  };
  const Linear::Spec layer[] = {spec(kQkvWidth, kHidden, false), spec(kHidden, kHidden, false),
                                spec(kMlpWidth, kHidden, true), spec(kHidden, kMlpWidth, false)};
  // Far more than the caches hold.
  const double enough_bytes = std::max(4, usable_cores() / 2) * 1e8;
  std::vector<Gemm> gemms;
  double bytes = 0;
  while (bytes < enough_bytes) {
    for (const Linear::Spec& each : layer) {
      gemms.push_back({backend->make<Linear>(each), static_cast<int>(each.weight.cols()),
                       static_cast<int>(each.weight.rows()) / (each.gated ? 2 : 1)});
      bytes += static_cast<double>(each.weight.bytes(DType::kBFloat16));
    }
  }
  backend->finish_loading();

  const Rows in(*backend, kMostRows, kMlpWidth);
  const Rows out(*backend, kMostRows, kMlpWidth);
  double layer_weights = 0;
  for (const Linear::Spec& each : layer) layer_weights += static_cast<double>(each.weight.size());
  for (const int rows : {1, 4, 16, 64, kMostRows}) {
    // Many rows are bound by arithmetic, so a quarter of the layers tell as much.
    const size_t all_layers = gemms.size() / std::size(layer);
    const size_t layers = rows > 4 ? ceil_div<size_t>(all_layers, 4) : all_layers;
    const double seconds =
        best_seconds(rows > 4 ? 3 : 12,
                     [&] {
                       for (const Gemm& gemm : std::span(gemms).first(layers * std::size(layer))) {
                         gemm.op->run(in.first(rows).col_range(0, gemm.inputs),
                                      out.first(rows).col_range(0, gemm.outputs));
                       }
                     }) /
        static_cast<double>(layers);
    const double read = bytes / static_cast<double>(all_layers) / seconds;
    fmt::println("{:<15}{:>5}{:>12.2f}{:>8.1f}{:>5.0f}%{:>9.1f}", named.name, rows, seconds * 1e3,
                 read / 1e9, 100 * read / read_rate, 2 * layer_weights * rows / seconds / 1e9);
  }
}

}  // namespace
}  // namespace foveal

int main(int argc, char** argv) {
  const std::vector<std::string_view> names(argv + 1, argv + argc);
  const double read_rate = foveal::read_bytes_per_second(foveal::usable_cores());
  fmt::println("{}: reads {:.1f} GB/s", foveal::make_cpu_backend({})->traits().name,
               read_rate / 1e9);
  fmt::println("{:<15}{:>5}{:>12}{:>8}{:>6}{:>9}", "best of several", "rows", "ms a layer", "GB/s",
               "", "GFLOP/s");
  for (const foveal::NamedFormat& each : foveal::kFormats) {
    if (names.empty() || std::ranges::count(names, each.name) > 0)
      foveal::time_format(each, read_rate);
  }
}
