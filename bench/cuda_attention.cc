// Times the CUDA attention ops, each with its norms, rotation and cache write, on random values.
//
//     cuda_attention [--general] [--fp8] [TEXT]
//
// TEXT keeps only the rows whose name contains it. A `layer` row is the time that decode attention
// adds between its two products, with which it overlaps.

#include "cuda_rig.h"

#ifdef FOVEAL_WITH_CUDA

#include <string>

namespace foveal {
namespace {

/// Calls go round this much cache, and this many layers' weights, so that the L2 cache holds none.
constexpr size_t kArenaBytes = size_t{1} << 30;
constexpr int kWeightLayers = 12;
constexpr int kMaxLayers = 192;
constexpr int kCalls = 16;  // In one timing, at least.

struct Shape {
  enum class Kind { kLayer, kDecode, kPrefill, kSegments };

  Kind kind;
  Heads heads;
  int sequences;
  int context;
  int channels = 0;  // Of a layer.

  bool decodes() const { return kind == Kind::kLayer || kind == Kind::kDecode; }
  int new_tokens() const { return decodes() ? 1 : context; }
  int tokens() const { return sequences * new_tokens(); }

  std::string name() const {
    constexpr const char* kKinds[] = {"layer", "decode", "prefill", "segments"};
    return fmt::format("{} {}/{}x{} {}x{}", kKinds[static_cast<int>(kind)], heads.query,
                       heads.key_value, heads.size, sequences, context);
  }

  /// Bytes of cache read for decode, and otherwise operations, with causal work counted as half.
  std::string rate(double seconds, bool fp8) const {
    if (kind == Kind::kLayer) return "";
    const double terachannels = 2e-12 * sequences * context * heads.size / seconds;
    if (decodes())
      return fmt::format("{:.2f} TB/s", terachannels * heads.key_value * (fp8 ? 1 : 2));
    const double keys = kind == Kind::kPrefill ? context / 2.0 : context;
    return fmt::format("{:.0f} TFLOP/s", 2 * terachannels * heads.query * keys);
  }
};

std::vector<Shape> shapes() {
  using enum Shape::Kind;
  constexpr Heads kText{32, 8, 128};
  constexpr Heads kWide{16, 4, 256};
  constexpr Heads kVision{16, 16, 72};
  return {{kLayer, kText, 1, 256, 4096},
          {kLayer, kText, 1, 1024, 4096},
          {kLayer, kText, 1, 2048, 4096},
          {kLayer, kText, 1, 32768, 4096},
          {kLayer, kText, 8, 1024, 4096},
          {kLayer, kText, 32, 256, 4096},
          {kLayer, {32, 4, 128}, 1, 256, 2048},
          {kLayer, {32, 4, 128}, 1, 384, 2048},
          {kLayer, {32, 4, 128}, 1, 2048, 2048},
          {kLayer, {32, 2, 128}, 1, 256, 4096},
          {kLayer, {8, 4, 256}, 1, 256, 2560},
          {kDecode, kText, 1, 256},
          {kDecode, kText, 1, 2048},
          {kDecode, kText, 1, 32768},
          {kDecode, kText, 8, 1024},
          {kDecode, kText, 32, 256},
          {kDecode, kText, 32, 1024},
          {kDecode, kText, 128, 1024},
          {kDecode, kText, 256, 224},
          {kDecode, kWide, 32, 1024},
          {kDecode, {16, 2, 256}, 256, 1100},
          {kDecode, {9, 3, 64}, 96, 1500},
          {kPrefill, kText, 1, 256},
          {kPrefill, kText, 1, 2048},
          {kPrefill, kText, 64, 128},
          {kPrefill, kText, 8, 1024},
          {kPrefill, kText, 7, 1100},
          {kPrefill, kText, 1, 16384},
          {kPrefill, kWide, 1, 2048},
          {kSegments, kVision, 1, 4096},
          {kSegments, kVision, 8, 4096},
          {kSegments, kVision, 1, 16384},
          {kSegments, {16, 16, 64}, 1, 4096},
          {kSegments, {12, 12, 64}, 17, 1024}};
}

/// One shape on a back end of its own.
class Trial {
 public:
  Trial(const CudaOptions& options, const Shape& shape, bool fp8)
      : rig_(options), shape_(shape), fp8_(fp8) {}

  double seconds() {
    return shape_.kind == Shape::Kind::kSegments ? segment_seconds() : paged_seconds();
  }

 private:
  double segment_seconds() {
    const auto op = backend_.make<SegmentAttention>(
        {shape_.heads, scale(), rope_for(shape_.heads), shape_.tokens()});
    backend_.finish_loading();
    const std::vector<int32_t> starts = multiples(shape_.context, shape_.sequences + 1);
    const Mirrored<int32_t> mirrored{starts, rig_.upload(starts)};
    const auto enqueue = [&] {
      for (int i = 0; i < kCalls; ++i) op->run(mirrored, batch_.positions, qkv_, out_);
    };
    return rig_.median_seconds(enqueue) / kCalls;
  }

  double paged_seconds() {
    const Norm::Spec norm{
        .weight = {RandomValues{.mean = 1, .spread = 0.5f}, 1, shape_.heads.size}};
    const auto op = backend_.make<PagedAttention>({.heads = shape_.heads,
                                                   .scale = scale(),
                                                   .query_norm = norm,
                                                   .key_norm = norm,
                                                   .rope = rope_for(shape_.heads),
                                                   .max_tokens = shape_.tokens(),
                                                   .max_sequences = shape_.sequences,
                                                   .max_context = shape_.context,
                                                   .fp8_cache = fp8_});
    if (shape_.kind == Shape::Kind::kLayer) make_gemms();
    backend_.finish_loading();
    const int block_tokens = backend_.traits().block_tokens;
    const int page_count = 1 + shape_.sequences * ceil_div(shape_.context, block_tokens);
    const size_t share = op->token_bytes() * block_tokens;
    const int layers = std::min<int>(ceil_div(kArenaBytes, share * page_count), kMaxLayers);
    std::byte* arena = rig_.random_bytes(backend_.traits().model_type, share * layers * page_count);
    const int calls = shape_.decodes() ? std::max(layers, kCalls) : kCalls;
    const auto attend = [&](int i) {
      op->run(batch_, {arena + i % layers * share, share * layers, page_count}, qkv_, out_);
    };
    const double without = inputs_.empty() ? 0 : seconds_among_gemms(calls, [](int) {});
    return seconds_among_gemms(calls, attend) - without;
  }

  void make_gemms() {
    const auto gemm = [&](int outputs, int inputs) {
      return backend_.make<Linear>(
          {.weight = rig_.random_weight(outputs, inputs), .max_rows = shape_.tokens()});
    };
    for (int layer = 0; layer < kWeightLayers; ++layer) {
      inputs_.push_back(gemm(qkv_.cols, shape_.channels));
      outputs_.push_back(gemm(shape_.channels, out_.cols));
    }
    normed_ = rig_.random_activations(shape_.tokens(), shape_.channels);
    branch_ = rig_.random_activations(shape_.tokens(), shape_.channels);
  }

  /// For each call, with the products of its layer if there are any.
  double seconds_among_gemms(int calls, const std::function<void(int)>& attend) {
    const double seconds = rig_.median_graph_seconds([&] {
      for (int i = 0; i < calls; ++i) {
        if (!inputs_.empty()) inputs_[i % kWeightLayers]->run(normed_, qkv_);
        attend(i);
        if (!outputs_.empty()) outputs_[i % kWeightLayers]->run(out_, branch_);
      }
    });
    return seconds / calls;
  }

  float scale() const { return 1 / std::sqrt(static_cast<float>(shape_.heads.size)); }

  Matrix random_heads(int count) {
    return rig_.random_activations(shape_.tokens(), count * shape_.heads.size);
  }

  CudaRig rig_;
  Shape shape_;
  bool fp8_;
  Backend& backend_ = rig_.backend();
  DeviceBatch batch_ = rig_.make_batch(shape_.sequences, shape_.new_tokens(), shape_.context);
  Matrix qkv_ = random_heads(shape_.heads.query + 2 * shape_.heads.key_value);
  Matrix out_ = random_heads(shape_.heads.query);
  std::vector<std::unique_ptr<Linear>> inputs_;
  std::vector<std::unique_ptr<Linear>> outputs_;
  Matrix normed_;
  Matrix branch_;
};

void print_table(const std::vector<std::string>& arguments) {
  CudaOptions options;
  bool fp8 = false;
  std::string filter;
  for (const std::string& argument : arguments) {
    if (argument == "--general") {
      options.general_kernels = true;
    } else if (argument == "--fp8") {
      fp8 = true;
    } else {
      filter = argument;
    }
  }
  fmt::print("{:32}{:>10}  rate\n", "op, heads x size, batch x tokens", "us");
  for (const Shape& shape : shapes()) {
    if (shape.name().find(filter) == std::string::npos) continue;
    const double seconds = Trial(options, shape, fp8).seconds();
    fmt::print("{:32}{:10.1f}  {}\n", shape.name(), seconds * 1e6, shape.rate(seconds, fp8));
  }
}

}  // namespace
}  // namespace foveal

int main(int argc, char** argv) {
  return foveal::run_cuda_benchmark([&] { foveal::print_table({argv + 1, argv + argc}); });
}

#endif
