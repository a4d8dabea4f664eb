#pragma once

#include <cstddef>
#include <memory>

#include "backends/cuda/context.h"
#include "ops/weight.h"

namespace foveal::cuda {

/// A contiguous matrix of parameters in the model's type. An absent one has no data.
struct DeviceWeight {
  std::shared_ptr<std::byte> memory;  // Shared with the copies that are still on their way.
  Matrix matrix;
};

/// Brings weights to the card in the background: threads read pieces of them into a few pinned
/// slots, from which a stream of its own copies them. Random weights are drawn on the card.
class WeightLoader {
 public:
  explicit WeightLoader(Context& context);
  ~WeightLoader();

  /// The values are there after `finish`.
  DeviceWeight load(const Weight& weight);

  /// Waits for all weights, lets go of the threads and slots, and throws the first error met.
  void finish();

 private:
  class Pipeline;

  void post_pieces(const Weight& weight, const std::shared_ptr<std::byte>& owner, Matrix to);

  Context& context_;
  std::unique_ptr<Pipeline> pipeline_;
};

}  // namespace foveal::cuda
