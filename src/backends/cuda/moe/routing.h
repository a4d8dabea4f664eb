#pragma once

#include "backends/cuda/gemm/grouped.h"
#include "backends/cuda/runtime/context.h"

// Routing tokens to experts and combining the results. A group is one expert's rows, and a choice
// is one of a token's experts. Choice c of token t is row t × choices + c of the experts' GEMMs.
// The shared expert is the last choice and the last group.

namespace foveal::cuda {

inline constexpr int kMaxRoutedExperts = 512;
inline constexpr int kMaxActiveExperts = 32;

/// Each expert's counter has a sector of memory to itself, so that atomics on others do not wait.
inline constexpr int kRoutingCounterStride = 8;
inline constexpr int kRoutingCounters = kMaxRoutedExperts * kRoutingCounterStride + 1;

/// The router's output, and the rule for choosing by it.
struct RouterLogits {
  Matrix values;  // Float32: one for each routed expert, then the shared expert's gate.
  int routed = 0;
  int active = 0;
  bool renormalize = true;
  float scale = 1;
  const float* expert_scales = nullptr;  // [routed], or null.

  FOVEAL_HOST_DEVICE int tokens() const { return values.rows; }
  FOVEAL_HOST_DEVICE bool has_shared() const { return values.cols > routed; }
  FOVEAL_HOST_DEVICE int choices() const { return active + has_shared(); }
};

struct Routing {
  RouterLogits logits;
  int tile_rows = 0;
  int tile_count = 0;  // The tiles that are not needed are left empty.

  int* counters = nullptr;  // kRoutingCounters of them, which are zero before and after.

  // What is written.
  float* weights = nullptr;  // For each choice of each token.
  int* rows = nullptr;       // Each group's, in a list with room for every token.
  RowTile* tiles = nullptr;
};

/// out[t] = the sum, in order, of the token's rows of `results` times their `weights`.
struct MoeCombine {
  Matrix results;  // Holds packs, and may be wider than `out`.
  const float* weights = nullptr;
  int choices = 0;
  Matrix out;
};

void prepare_routing(Context& context);

/// The order of the rows within a group is not fixed.
void run_routing(const Context& context, const Routing& routing);

void run_moe_combine(const Context& context, const MoeCombine& combine);

}  // namespace foveal::cuda
