// Times the CUDA delta rule of one Qwen3.5-35B-A3B layer, with its convolution and norm, on random
// values.
//
//     cuda_delta [TEXT]
//
// TEXT keeps only the rows whose name contains it.

#include "cuda_rig.h"

#ifdef FOVEAL_WITH_CUDA

#include <string>

namespace foveal {
namespace {

constexpr int kKeyHeads = 16;
constexpr int kValueHeads = 32;
constexpr int kHeadSize = 128;
constexpr int kValues = kValueHeads * kHeadSize;
constexpr int kConvolved = 2 * kKeyHeads * kHeadSize + kValues;

constexpr int kLayers = 6;
constexpr int kDecodeSteps = 24;  // In one timing, since only some steps write the state.

double seconds_of(int sequences, int new_tokens) {
  CudaRig rig;
  Backend& backend = rig.backend();
  const int tokens = sequences * new_tokens;
  const auto op = backend.make<DeltaRule>(
      {.key_heads = kKeyHeads,
       .value_heads = kValueHeads,
       .key_size = kHeadSize,
       .value_size = kHeadSize,
       .convolution = rig.random_weight(kConvolved, 4),
       .decay_log = {RandomValues{.mean = -3, .spread = 1}, 1, kValueHeads},
       .step_bias = rig.random_weight(1, kValueHeads),
       .output_norm = {.weight = {RandomValues{.mean = 1, .spread = 0.5f}, 1, kHeadSize}},
       .max_tokens = tokens,
       .max_sequences = sequences});
  backend.finish_loading();

  const size_t piece_bytes = round_up<size_t>(op->piece_bytes(), 256);
  const size_t layer_bytes = piece_bytes * kValueHeads;
  std::vector<StatePages::Place> places(kValueHeads);
  for (size_t head = 0; head < places.size(); ++head) places[head].offset = head * piece_bytes;
  const StatePages first{
      .base = rig.random_bytes(DType::kFloat32, (1 + sequences) * kLayers * layer_bytes),
      .page_stride = kLayers * layer_bytes,
      .places = rig.upload(places)};
  const Matrix in = rig.random_activations(tokens, kConvolved + kValues + 2 * kValueHeads);
  const Matrix out = rig.random_activations(tokens, kValues);

  // Each sequence has one page, whatever its length.
  DeviceBatch batch = rig.make_batch(sequences, new_tokens, new_tokens);
  batch.table_starts = rig.upload(multiples(1, sequences));
  auto* lengths = rig.upload(std::vector<int32_t>(sequences));
  batch.context_lengths = lengths;
  const std::unique_ptr<Graph> layers = backend.capture([&] {
    for (int layer = 0; layer < kLayers; ++layer) {
      StatePages pages = first;
      pages.base += layer * layer_bytes;
      op->run(batch, pages,
              {.qkv = in.col_range(0, kConvolved),
               .z = in.col_range(kConvolved, kValues),
               .b = in.col_range(kConvolved + kValues, kValueHeads),
               .a = in.col_range(kConvolved + kValues + kValueHeads, kValueHeads)},
              out);
    }
  });

  const int steps = new_tokens == 1 ? kDecodeSteps : 2;
  int length = 0;
  const double seconds = rig.median_seconds([&] {
    for (int step = 0; step < steps; ++step) {
      const std::vector<int32_t> all(sequences, length += new_tokens);
      backend.upload(lengths, all.data(), all.size() * sizeof(int32_t));
      layers->launch();
    }
  });
  return seconds / (steps * kLayers);
}

void print_table(const std::string& filter) {
  constexpr std::pair<int, int> kShapes[] = {{1, 1},    {8, 1},    {32, 1},   {256, 1},  {1, 256},
                                             {1, 2048}, {1, 8192}, {2, 1024}, {8, 1024}, {64, 128}};
  fmt::print("{:24}{:>10}\n", "batch x tokens", "us");
  for (const auto& [sequences, tokens] : kShapes) {
    const std::string name =
        fmt::format("{} {}x{}", tokens == 1 ? "decode" : "prefill", sequences, tokens);
    if (name.find(filter) == std::string::npos) continue;
    fmt::print("{:24}{:10.1f}\n", name, seconds_of(sequences, tokens) * 1e6);
  }
}

}  // namespace
}  // namespace foveal

int main(int argc, char** argv) {
  return foveal::run_cuda_benchmark([&] { foveal::print_table(argc > 1 ? argv[1] : ""); });
}

#endif
