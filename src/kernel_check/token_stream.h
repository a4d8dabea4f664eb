#pragma once

#include <functional>
#include <span>
#include <vector>

#include "kernel_check/check_context.h"

namespace foveal::kernel_check {

/// One sequence's new tokens in a step.
struct Chunk {
  int first = 0;
  int count = 0;
  std::vector<PageId> pages;
};

/// The inputs of an op that keeps a state. All sequences read the same ones, however they are cut
/// into chunks and batched, so a token's index is the key of its output.
struct TokenStream {
  using Op = std::function<void(const DeviceBatch& batch, Matrix in, Matrix out)>;

  Matrix inputs;
  Matrix in_buffer;  // Both buffers are large enough for any step.
  Matrix out_buffer;
  int first_position = 0;
  Run image;                   // These tokens see each other. No chunk may end inside it.
  std::vector<bool> observed;  // By index; if empty, all.
  /// Tokens that are not observed see nothing, which only the reference allows.
  bool skips_unobserved = false;

  /// Runs one step, and observes it. `verifies` is as in DeviceBatch.
  void step(CheckContext& context, std::span<const Chunk> chunks, const Op& op,
            bool verifies = false) const;
};

/// A position that differs on each axis.
Position position_of(int first, int index);

}  // namespace foveal::kernel_check
