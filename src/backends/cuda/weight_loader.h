#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "backends/cuda/gemm/four_bit/packing.h"
#include "backends/cuda/runtime/context.h"
#include "ops/weight.h"

namespace foveal::cuda {

/// A contiguous matrix of parameters in the model's type. An absent one has no data.
struct DeviceWeight {
  std::shared_ptr<std::byte> memory;  // Shared with the copies that are still on their way.
  Matrix matrix;
};

/// Weights one below the other, each padded with zeros until its sides are multiples of
/// kScaleBlock.
struct WeightStack {
  const void* values = nullptr;  // E4M3 if there are scales, or else of the model's type.
  const float* scales = nullptr;
  int cols = 0;
  int rows = 0;                       // Of all the weights together.
  const float* row_scales = nullptr;  // For FP8 that is scaled by row. Its `scales` are 1.
  bool fp8_activations = false;
  FourBitStack four_bit;  // If it has strips, there are no `values`.
};

struct DeviceStack {
  std::shared_ptr<std::byte> memory;
  WeightStack view;
};

/// One part of a Weight of random values, and where it goes.
struct RandomPart {
  RandomValues values;
  int64_t first = 0;
  int64_t stride = 0;
  int64_t col_stride = 0;
  Matrix to;
  WeightFormat::Element element{};  // If it is quantized, `to` holds it, whatever its type says.
};

/// Loads weights onto the GPU in the background: threads read pieces of them into a few pinned
/// slots, from which a stream of its own copies them. Random weights are drawn on the GPU.
class WeightLoader {
 public:
  explicit WeightLoader(Context& context);
  ~WeightLoader();

  /// Starts loading a weight, in the model's type. Its values are there after `finish`.
  DeviceWeight load(const Weight& weight);

  /// The same for weights of one shape and format, in one allocation. Quantized ones stay so. If
  /// they are `gated`, 4-bit ones have each gate row put beside its up row.
  DeviceStack load_stack(std::span<const Weight> weights, bool gated = false);

  /// A buffer to dequantize `weight` into. Other layers get the same memory, so it holds nothing
  /// from one op to the next.
  DeviceWeight dequantize_buffer(const Weight& weight);

  /// Waits for all weights, lets go of the threads and slots, and throws the first error met.
  void finish();

 private:
  class Pipeline;
  struct Target;

  void place(const Weight& weight, const Target& to);
  void post_pieces(const Weight& weight, int64_t first_row, int64_t rows, const Target& to);
  void draw_random_parts();
  DeviceStack load_four_bit_stack(std::span<const Weight> weights, bool gated);
  PackingJob stage_for_packing(const Weight& weight);
  void pack_staged_weights();

  Context& context_;
  std::unique_ptr<Pipeline> pipeline_;
  std::vector<RandomPart> random_parts_;
  std::vector<std::shared_ptr<std::byte>> random_memory_;        // Kept until the parts are drawn.
  std::vector<std::pair<DeviceStack, int64_t>> new_fp8_stacks_;  // FP8 stacks, with their rows.
  std::weak_ptr<std::byte> dequantize_buffer_;
  size_t dequantize_bytes_ = 0;

  /// 4-bit weights arrive here in their plain layout, and are packed whenever it is full.
  struct Staging {
    std::shared_ptr<std::byte> memory;
    size_t bytes = 0;
    size_t used_bytes = 0;
    std::vector<PackingJob> jobs;
    std::vector<std::shared_ptr<std::byte>> stacks;  // Kept until the jobs have run.
  };
  Staging staging_;
};

}  // namespace foveal::cuda
