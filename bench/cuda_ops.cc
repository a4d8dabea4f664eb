// Times the CUDA ops alone and as whole passes, at Qwen3-VL-8B's shapes with random weights. Each
// layer has weights of its own, so the L2 cache holds none. It needs about 40 GiB on the card.

#include "cuda_rig.h"

#ifdef FOVEAL_WITH_CUDA

#include <string>
#include <string_view>

namespace foveal {
namespace {

struct StackShape {
  int layers;
  int channels;
  int mlp_channels;
  Heads heads;
  int max_rows;
  bool vision;  // Biases, layer norms and a plain MLP; otherwise RMS norms and a gated one.

  int qkv_channels() const { return (heads.query + 2 * heads.key_value) * heads.size; }
  float scale() const { return 1 / std::sqrt(static_cast<float>(heads.size)); }
};

constexpr StackShape kDecoder{36, 4096, 12288, {32, 8, 128}, 2048, false};
constexpr StackShape kTower{27, 1152, 4304, {16, 16, 72}, 4096, true};
constexpr int kVocabulary = 151936;
constexpr int kMaxSequences = 128;
constexpr int kDecodeContext = 1024;
constexpr SampleRow kDrawn{.temperature = 0.7f, .top_k = 20, .top_p = 0.8f};

Norm::Spec norm_spec(int channels, bool vision = false) {
  Norm::Spec spec{.weight = {RandomValues{.mean = 1, .spread = 0.5f}, 1, channels}};
  if (vision) {
    spec.kind = Norm::Kind::kLayer;
    spec.bias = {RandomValues{.spread = 0.1f}, 1, channels};
  }
  return spec;
}

/// One product of every layer, with the matrices that it reads and writes.
struct Gemms {
  std::string_view name;
  Matrix in;
  Matrix out;
  int weight_rows = 0;
  std::vector<std::unique_ptr<Linear>> layers;

  void run(size_t layer, int rows) const {
    layers[layer]->run(in.row_range(0, rows), out.row_range(0, rows));
  }
  double weights() const { return 1.0 * weight_rows * in.cols; }
};

/// Transformer layers, but for their attention.
struct Stack {
  Stack(CudaRig& rig, const StackShape& shape)
      : shape(shape),
        stream(rig.random_matrix(DType::kFloat32, shape.max_rows, shape.channels)),
        normed(rig.random_activations(shape.max_rows, shape.channels)),
        branch(rig.random_activations(shape.max_rows, shape.channels)),
        qkv{"qkv", normed, rig.random_activations(shape.max_rows, shape.qkv_channels())},
        o{"o", rig.random_activations(shape.max_rows, shape.channels), branch},
        up{shape.vision ? "up" : "gate+up", normed,
           rig.random_activations(shape.max_rows, shape.mlp_channels)},
        down{"down", up.out, branch} {
    for (int layer = 0; layer < shape.layers; ++layer) {
      add_layer(rig, qkv, Activation::kNone);
      add_layer(rig, o, Activation::kNone);
      add_layer(rig, up, shape.vision ? Activation::kGeluTanh : Activation::kSilu);
      add_layer(rig, down, Activation::kNone);
    }
    for (int i = 0; i <= 2 * shape.layers; ++i) {
      norms.push_back(rig.backend().make<Norm>(norm_spec(shape.channels, shape.vision)));
    }
  }

  void add_layer(CudaRig& rig, Gemms& gemms, Activation activation) const {
    const bool gated = activation == Activation::kSilu;
    gemms.weight_rows = gemms.out.cols * (gated ? 2 : 1);
    gemms.layers.push_back(rig.backend().make<Linear>(
        {.weight = rig.random_weight(gemms.weight_rows, gemms.in.cols),
         .bias = shape.vision ? rig.random_weight(1, gemms.weight_rows) : Weight(),
         .activation = activation,
         .gated = gated,
         .max_rows = shape.max_rows}));
  }

  void norm(int index, int rows) const {
    norms[index]->add_and_run(stream.row_range(0, rows), branch.row_range(0, rows),
                              normed.row_range(0, rows));
  }

  /// Leaves its result in `normed`.
  void run(int rows, const std::function<void(int layer, Matrix qkv, Matrix out)>& attend) const {
    for (int layer = 0; layer < shape.layers; ++layer) {
      norm(2 * layer, rows);
      qkv.run(layer, rows);
      attend(layer, qkv.out.row_range(0, rows), o.in.row_range(0, rows));
      o.run(layer, rows);
      norm(2 * layer + 1, rows);
      up.run(layer, rows);
      down.run(layer, rows);
    }
    norm(2 * shape.layers, rows);
  }

  StackShape shape;
  Matrix stream;
  Matrix normed;
  Matrix branch;
  Gemms qkv;
  Gemms o;
  Gemms up;
  Gemms down;
  std::vector<std::unique_ptr<Norm>> norms;
};

class Benchmark {
 public:
  Benchmark() {
    head_.layers.push_back(backend_.make<Linear>(
        {.weight = rig_.random_weight(kVocabulary, kDecoder.channels), .max_rows = kMaxSequences}));
    backend_.finish_loading();
    arena_ = rig_.random_bytes(backend_.traits().model_type, page_bytes() * page_count());
  }

  void print_gemms() {
    constexpr int kRowCounts[] = {1, 8, 32, 128};
    fmt::print("{:14}", "us (TB/s)");
    for (const int rows : kRowCounts) fmt::print("{:>14}", fmt::format("M={}", rows));
    fmt::print("{:>20}\n", "M=2048 (TFLOP/s)");
    for (const Gemms* gemms : {&decoder_.qkv, &decoder_.o, &decoder_.up, &decoder_.down, &head_}) {
      fmt::print("{:14}", gemms->name);
      for (const int rows : kRowCounts) {
        const double seconds = gemm_seconds(*gemms, rows);
        fmt::print("{:7.1f} ({:.2f})", seconds * 1e6, 2 * gemms->weights() / seconds / 1e12);
      }
      fmt::print("{:>20}\n", gemms == &head_ ? "" : large_gemm(*gemms, 2048));
    }
    for (const Gemms* gemms : {&tower_.qkv, &tower_.o, &tower_.up, &tower_.down}) {
      print(fmt::format("vision {}, M=4096, us (TFLOP/s)", gemms->name),
            large_gemm(*gemms, kTower.max_rows));
    }
  }

  void print_small_ops() {
    for (const int rows : {1, 2048}) {
      const int count = static_cast<int>(decoder_.norms.size());
      const double seconds = rig_.median_graph_seconds([&] {
        for (int i = 0; i < count; ++i) decoder_.norm(i, rows);
      });
      print(fmt::format("add and norm, {} rows, us", rows), seconds / count * 1e6);
    }
    for (const int rows : {1, kMaxSequences}) {
      print_sampler("greedy", rows, {});
      print_sampler("top_k 20, top_p 0.8", rows, kDrawn);
      print_sampler("top_p 0.95", rows, {.temperature = 1, .top_p = 0.95f});
    }
  }

  void print_passes() {
    const double alone = decode_seconds(1, 128);
    print("decode, 1 x 128, ms", alone * 1e3);
    print("decode, 1 x 128, tokens/s", 1 / alone);
    for (const int sequences : {1, 8, 32, kMaxSequences}) {
      print(fmt::format("decode, {} x {}, ms", sequences, kDecodeContext),
            decode_seconds(sequences, kDecodeContext) * 1e3);
    }
    const DeviceBatch prompt = rig_.make_batch(1, 2048, 2048);
    print("prefill, 2048 tokens, ms", rig_.median_seconds([&] { forward(prompt); }) * 1e3);
    print("vision layers, 4096 patches, ms", tower_seconds() * 1e3);
  }

 private:
  static void print(std::string_view name, std::string_view value) {
    fmt::print("{:44}{:>14}\n", name, value);
  }
  static void print(std::string_view name, double value) {
    print(name, fmt::format("{:.2f}", value));
  }

  double gemm_seconds(const Gemms& gemms, int rows) {
    const size_t calls = std::max<size_t>(gemms.layers.size(), 4);
    const double seconds = rig_.median_graph_seconds([&] {
      for (size_t i = 0; i < calls; ++i) gemms.run(i % gemms.layers.size(), rows);
    });
    return seconds / static_cast<double>(calls);
  }

  std::string large_gemm(const Gemms& gemms, int rows) {
    const double seconds = gemm_seconds(gemms, rows);
    return fmt::format("{:.1f} ({:.0f})", seconds * 1e6,
                       2 * rows * gemms.weights() / seconds / 1e12);
  }

  /// Keeps `rows` for the host.
  Sampler::Call sampler_call(std::vector<SampleRow>& rows) {
    const int count = static_cast<int>(rows.size());
    for (int i = 0; i < count; ++i) rows[i].seed = rows[i].state_row = i;
    return {.logits = head_.out.row_range(0, count),
            .rows = {rows, rig_.upload(rows)},
            .results = rig_.upload(std::vector<SampleResult>(count))};
  }

  void print_sampler(std::string_view name, int count, const SampleRow& row) {
    constexpr int kCalls = 32;
    std::vector<SampleRow> rows(count, row);
    const Sampler::Call call = sampler_call(rows);
    const double seconds = rig_.median_seconds([&] {
      for (int i = 0; i < kCalls; ++i) sampler_->run(call);
    });
    print(fmt::format("sampler, {}, {} rows, us", name, count), seconds / kCalls * 1e6);
  }

  int block_tokens() const { return backend_.traits().block_tokens; }
  int page_count() const { return 1 + kMaxSequences * ceil_div(kDecodeContext, block_tokens()); }
  size_t page_bytes() const { return attention_->token_bytes() * block_tokens() * kDecoder.layers; }

  void forward(const DeviceBatch& batch) const {
    decoder_.run(batch.tokens, [&](int layer, Matrix qkv, Matrix out) {
      const KvPages pages{arena_ + page_bytes() / kDecoder.layers * layer, page_bytes(),
                          page_count()};
      attention_->run(batch, pages, qkv, out);
    });
    head_.run(0, batch.sequences);
  }

  /// A graph of the forward pass, then the sampler, a few steps running as in a server.
  double decode_seconds(int sequences, int context) {
    constexpr int kSteps = 2;
    const DeviceBatch batch = rig_.make_batch(sequences, 1, context);
    std::vector<SampleRow> rows(sequences, kDrawn);
    const Sampler::Call call = sampler_call(rows);
    const std::unique_ptr<Graph> graph = backend_.capture([&] { forward(batch); });
    const double seconds = rig_.median_seconds([&] {
      for (int step = 0; step < kSteps; ++step) {
        graph->launch();
        sampler_->run(call);
      }
    });
    return seconds / kSteps;
  }

  double tower_seconds() {
    const int patches = kTower.max_rows;
    const std::vector<int32_t> starts = {0, patches};
    const Mirrored<int32_t> mirrored{starts, rig_.upload(starts)};
    std::vector<Position> grid(patches);
    for (int i = 0; i < patches; ++i) grid[i] = {0, i / 64, i % 64};
    const Position* positions = rig_.upload(grid);
    return rig_.median_seconds([&] {
      tower_.run(patches, [&](int, Matrix qkv, Matrix out) {
        segment_attention_->run(mirrored, positions, qkv, out);
      });
    });
  }

  CudaRig rig_;
  Backend& backend_ = rig_.backend();
  Stack decoder_{rig_, kDecoder};
  Stack tower_{rig_, kTower};
  Gemms head_{"head", decoder_.normed,
              rig_.random_matrix(DType::kFloat32, kMaxSequences, kVocabulary), kVocabulary};
  std::unique_ptr<PagedAttention> attention_ =
      backend_.make<PagedAttention>({.heads = kDecoder.heads,
                                     .scale = kDecoder.scale(),
                                     .query_norm = norm_spec(kDecoder.heads.size),
                                     .key_norm = norm_spec(kDecoder.heads.size),
                                     .rope = rope_for(kDecoder.heads),
                                     .max_tokens = kDecoder.max_rows,
                                     .max_sequences = kMaxSequences,
                                     .max_context = 32768});
  std::unique_ptr<SegmentAttention> segment_attention_ = backend_.make<SegmentAttention>(
      {kTower.heads, kTower.scale(), rope_for(kTower.heads), kTower.max_rows});
  std::unique_ptr<Sampler> sampler_ =
      backend_.make<Sampler>({kVocabulary, kMaxSequences, kMaxSequences});
  std::byte* arena_ = nullptr;
};

void print_tables() {
  Benchmark benchmark;
  benchmark.print_gemms();
  benchmark.print_small_ops();
  benchmark.print_passes();
}

}  // namespace
}  // namespace foveal

int main() { return foveal::run_cuda_benchmark(foveal::print_tables); }

#endif
