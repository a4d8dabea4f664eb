#pragma once

#include <cstdint>

#include "backends/cpu/kernels.h"

/// GEMMs of float32 activations and bfloat16 weights on Intel's Advanced Matrix Extensions.
namespace foveal::cpu::amx {

/// A tile of the left side has so many rows and input channels.
inline constexpr int kTileRows = 16;
inline constexpr int kTileDepth = 32;

/// Whether the processor has AMX with bfloat16, and Linux lets this process use it.
bool is_usable();

/// Holds two tiles of rows, split into bfloat16 terms, for a piece of the depth.
struct Scratch {
  static constexpr int kDepth = 256;
  static constexpr int kMostTerms = 3;

  alignas(64) uint16_t terms[2 * kMostTerms * kTileRows * kDepth];
};

/// sums = left × right, where a panel of `right` is [depth / 2][kPanel][2], padded with zeros to
/// whole tiles. It writes whole tiles of rows. A row's bits depend only on it and the weights.
void multiply(const Matmul& matmul, Scratch& scratch);

}  // namespace foveal::cpu::amx
