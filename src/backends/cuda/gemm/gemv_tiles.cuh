#pragma once

// A block's part in multiplying weights by a vector, on Hopper. The block holds all its weights in
// shared memory, as slabs of eight whole rows, so it can ask for them in one go and before its
// input exists. Warp (y, z) multiplies part y of slab z, in steps of 128 inputs.
//
// In a step, a lane holds eight inputs and their weights in four rows. The tensor cores take the
// dot products: each quad's inputs are one column of the narrow operand, and only the diagonal of
// the result is kept.

#include <cstdint>
#include <type_traits>

#include "backends/cuda/gemm/grouped.cuh"
#include "backends/cuda/kernels/elements.cuh"
#include "backends/cuda/ptx/primitives.cuh"

namespace foveal::cuda {

inline constexpr int kWeightTileRows = 8;
inline constexpr int kHalfWeightTileRows = kWeightTileRows / 2;
inline constexpr int kMaxWeightTileWarps = 16;
inline constexpr int kMaxWeightTileParts = 8;
inline constexpr int kStepLanes = kScaleBlock / kPackWidth;

/// The shape of a block, and the layout of its shared memory.
struct GemvPlan {
  int weight_tiles;
  int vectors;  // One for all slabs, or one for each.
  int steps;    // In a row.
  int parts;
  int part_steps;
  int row_bytes;

  FOVEAL_HOST_DEVICE int weight_tile_bytes() const { return kWeightTileRows * row_bytes; }
  FOVEAL_HOST_DEVICE int packs() const { return vectors * steps * kStepLanes; }

  // After the slabs come the inputs; a unit for each quad of them; the sums of each part, row and
  // quad; and the scales of each half slab.
  FOVEAL_HOST_DEVICE int inputs_at() const { return weight_tiles * weight_tile_bytes(); }
  FOVEAL_HOST_DEVICE int units_at() const { return inputs_at() + packs() * 16; }
  FOVEAL_HOST_DEVICE int sums_at() const { return units_at() + packs(); }
  FOVEAL_HOST_DEVICE int scales_at() const {
    return sums_at() + weight_tiles * parts * kWeightTileRows * 16;
  }
  FOVEAL_HOST_DEVICE int bytes() const { return scales_at() + weight_tiles * steps * 8; }
};

/// Has a value worked out here and not where it is used. What follows `wait_for_inputs` is a few
/// hundred instructions that nothing hides, so all addresses are found before it.
template <class Value>
__device__ __forceinline__ Value in_advance(Value value) {
  if constexpr (sizeof(Value) == 8) {
    asm volatile("" : "+l"(value));
  } else {
    asm volatile("" : "+r"(value));
  }
  return value;
}

template <class Value>
__device__ __forceinline__ Value& shared_at(uint32_t address) {
  return *static_cast<Value*>(__cvta_shared_to_generic(address));
}

/// Consecutive rows of a stack of weights, which share their scales.
struct HalfWeightTile {
  int64_t first;
  int rows = kHalfWeightTileRows;  // Any that are missing hold garbage, whose sums are never read.
};

template <class T, bool kFp8>
class GemvBlock {
 public:
  /// The vectors lie end to end, and are not read before `multiply`.
  __device__ GemvBlock(const GemvPlan& plan, const Pack<T, kPackWidth>* vectors) : plan_(plan) {
    extern __shared__ __align__(128) char weight_tile_memory[];
    __shared__ PhaseBarrier barriers[kMaxWeightTileWarps];
    memory_ = shared_address(weight_tile_memory);
    barriers_ = shared_address(barriers);
    vectors_ = vectors;
    if (fetches() && lane() < plan.weight_tiles) barriers[lane()].start(kWarpSize);
    __syncwarp();
  }

  __device__ static int lane() { return threadIdx.x % kWarpSize; }
  __device__ static int thread() {
    return (threadIdx.z * blockDim.y + threadIdx.y) * kWarpSize + lane();
  }

  /// The first warp calls `fetch` for every slab, while the others bring the vectors.
  __device__ static bool fetches() { return threadIdx.y == 0 && threadIdx.z == 0; }

  __device__ void fetch(int weight_tile, const WeightStack& weights, HalfWeightTile upper,
                        HalfWeightTile lower) {
    const int half = lane() % 2;
    const HalfWeightTile own = half == 0 ? upper : lower;
    PhaseBarrier& barrier = shared_at<PhaseBarrier>(barriers_ + weight_tile * sizeof(PhaseBarrier));
    if (lane() < 2 && own.rows > 0) {
      const int bytes = own.rows * plan_.row_bytes;
      barrier.expect(bytes);
      copy_bulk(memory_ + (2 * weight_tile + half) * kHalfWeightTileRows * plan_.row_bytes,
                static_cast<const char*>(weights.values) + own.first * plan_.row_bytes, bytes,
                CachePolicy::read_once(), barrier);
    }
    if (kFp8 && own.rows > 0) {
      const float* from = scales_of(weights, own.first);
#pragma unroll 1
      for (int step = lane() / 2; step < plan_.steps; step += kWarpSize / 2) {
        asm volatile(
            "cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(scales(weight_tile, step) + half * 4),
            "l"(from + step)
            : "memory");
      }
    }
    barrier.arrive_after_copies();
  }

  /// Waits for the kernel before this one, calls `waited`, and multiplies. Returns, to thread
  /// 8 × slab + row, the sum of that row.
  template <class Waited>
  __device__ float multiply(Waited waited) {
    const Staging staging = plan_staging();
    const Share share = plan_share();
    const uint32_t total_at =
        in_advance(sums(thread() / kWeightTileRows, 0, thread() % kWeightTileRows));
    const int terms = in_advance(thread() < plan_.weight_tiles * kWeightTileRows ? plan_.parts : 0);
    // The condition always holds. It keeps the assembler from moving the wait above the addresses.
    const uint32_t all = reinterpret_cast<uintptr_t>(staging.from) % 256 | staging.to |
                         staging.unit_to | share.weights | share.inputs | share.unit |
                         share.scales | share.sums | total_at | terms |
                         (staging.left ^ share.steps) % 256U;
    if (all != UINT32_MAX) wait_for_inputs();
    waited();
    stage(staging);
    __syncthreads();
    add_up(share);
    __syncthreads();
    float total = 0;
#pragma unroll
    for (int part = 0; part < kMaxWeightTileParts; ++part) {
      const float4 quads =
          part < terms ? shared_at<float4>(total_at + part * kWeightTileRows * 16) : float4{};
      total += (quads.x + quads.y) + (quads.z + quads.w);
    }
    return total;
  }

 private:
  static constexpr int kPackBytes = kFp8 ? 8 : 16;  // Of weights.

  /// A thread's part in bringing the vectors to shared memory: a pack in each round.
  struct Staging {
    const uint4* from;
    uint32_t to;
    uint32_t unit_to;
    int stride;
    int left;  // Packs from the warp's first to the end.
  };

  /// Where a lane finds its first step, and leaves its sums.
  struct Share {
    uint32_t barrier;
    uint32_t weights;
    uint32_t inputs;
    uint32_t unit;
    uint32_t scales;
    uint32_t sums;  // Zero for lanes off the diagonal.
    int steps;
  };

  /// One instruction widens two codes, but only to float16. Inputs of bfloat16 are therefore
  /// counted in a power of two that suits their quad. That keeps every bit of those within 2³¹ of
  /// the quad's largest, and the rest are too small to reach a float32 sum.
  static constexpr bool kRescaled = kFp8 && !std::is_same_v<T, __half>;
  using Operand = std::conditional_t<kFp8, __half, T>;

  /// Turns the values to float16, and returns their unit.
  __device__ static float rescale(uint4& values) {
    uint32_t words[] = {values.x, values.y, values.z, values.w};
    constexpr unsigned kExponents = 0x7f807f80;
    unsigned largest = 0;
#pragma unroll
    for (const uint32_t word : words) largest = __vmaxu2(largest, word & kExponents);
    largest = max(largest, largest << 16) >> 23;
    largest = max(largest, __shfl_xor_sync(kAllLanes, largest, 1));
    largest = max(largest, __shfl_xor_sync(kAllLanes, largest, 2));
    const unsigned unit_exponent = max(largest, 15u) - 14;
    const float inverse = __uint_as_float((254 - unit_exponent) << 23);
#pragma unroll
    for (uint32_t& word : words) {
      const float2 pair = unpack<T>(word);
      word = pack<__half>(pair.x * inverse, pair.y * inverse);
    }
    values = {words[0], words[1], words[2], words[3]};
    return __uint_as_float(unit_exponent << 23);
  }

  __device__ static uint4 weights_at(uint32_t address) {
    if constexpr (!kFp8) return shared_at<uint4>(address);
    const uint2 codes = shared_at<uint2>(address);
    uint16_t pairs[4];
    asm("mov.b32 {%0, %1}, %4; mov.b32 {%2, %3}, %5;"
        : "=h"(pairs[0]), "=h"(pairs[1]), "=h"(pairs[2]), "=h"(pairs[3])
        : "r"(codes.x), "r"(codes.y));
    return {codes_as_float16(pairs[0]), codes_as_float16(pairs[1]), codes_as_float16(pairs[2]),
            codes_as_float16(pairs[3])};
  }

  __device__ uint32_t input(int pack) const { return memory_ + plan_.inputs_at() + pack * 16; }
  __device__ uint32_t unit(int pack) const { return memory_ + plan_.units_at() + (pack & ~3); }
  __device__ uint32_t sums(int weight_tile, int part, int row) const {
    return memory_ + plan_.sums_at() +
           ((weight_tile * plan_.parts + part) * kWeightTileRows + row) * 16;
  }
  __device__ uint32_t scales(int weight_tile, int step) const {
    return memory_ + plan_.scales_at() + (weight_tile * plan_.steps + step) * 8;
  }

  __device__ Staging plan_staging() const {
    const int pack = thread() - kWarpSize;
    return {reinterpret_cast<const uint4*>(vectors_) + pack, in_advance(input(pack)),
            in_advance(unit(pack)), in_advance((plan_.weight_tiles * plan_.parts - 1) * kWarpSize),
            __shfl_sync(kAllLanes, fetches() ? 0 : plan_.packs() - pack, 0)};
  }

  __device__ static void stage(Staging at) {
    if (at.left <= 0) return;
#pragma unroll 1
    for (int i = 0; i < at.left; i += at.stride) {
      if (i + lane() >= at.left) continue;
      asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(at.to + i * 16),
                   "l"(at.from + i)
                   : "memory");
    }
    finish_copies();
    if constexpr (kRescaled) {
#pragma unroll 1
      for (int i = 0; i < at.left; i += at.stride) {
        const bool present = i + lane() < at.left;
        uint4& staged = shared_at<uint4>(at.to + i * 16);
        uint4 values = present ? staged : uint4{};
        const float unit = rescale(values);
        if (!present) continue;
        staged = values;
        shared_at<float>(at.unit_to + i) = unit;
      }
    }
  }

  /// A lane's rows are the first or the second of the slab, and every other one below.
  __device__ Share plan_share() const {
    const int weight_tile = threadIdx.z;
    const int step = threadIdx.y * plan_.part_steps;
    const int row = lane() / kStepLanes;
    const int place = step * kStepLanes + lane() % kStepLanes;
    const int pack = (plan_.vectors > 1 ? weight_tile * plan_.steps * kStepLanes : 0) + place;
    const bool on_diagonal = lane() % 4 == lane() / 8;
    return {in_advance(barriers_ + weight_tile * uint32_t{sizeof(PhaseBarrier)}),
            in_advance(memory_ + (weight_tile * kWeightTileRows + row) * plan_.row_bytes +
                       place * kPackBytes),
            in_advance(input(pack)),
            in_advance(unit(pack)),
            in_advance(scales(weight_tile, step)),
            in_advance(on_diagonal ? sums(weight_tile, threadIdx.y, row) + (lane() & 12) : 0),
            __shfl_sync(kAllLanes, min(plan_.part_steps, plan_.steps - step), 0)};
  }

  __device__ void add_up(Share at) const {
    float sums[2][4] = {};
    shared_at<PhaseBarrier>(at.barrier).wait(0);
#pragma unroll 1
    for (int step = 0; step < at.steps; ++step) {
      const uint4 in = shared_at<uint4>(at.inputs);
      uint4 rows[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) rows[i] = weights_at(at.weights + 2 * i * plan_.row_bytes);
      const float unit = kRescaled ? shared_at<float>(at.unit) : 1;
      const float2 scale = kFp8 ? shared_at<float2>(at.scales) : float2{};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint4& a = rows[2 * half];
        const uint4& b = rows[2 * half + 1];
        const uint32_t operands[2][4] = {{a.x, b.x, a.y, b.y}, {a.z, b.z, a.w, b.w}};
        float unscaled[4] = {};
        float* to = kFp8 ? unscaled : sums[half];
        mma<Operand>(to, operands[0], in.x, in.y);
        mma<Operand>(to, operands[1], in.z, in.w);
        if constexpr (kFp8) {
          const float factor = (half == 0 ? scale.x : scale.y) * unit;
#pragma unroll
          for (int i = 0; i < 4; ++i) sums[half][i] += factor * unscaled[i];
        }
      }
      at.weights += kStepLanes * kPackBytes;
      at.inputs += kStepLanes * 16;
      at.unit += kStepLanes;
      at.scales += sizeof(float2);
    }
    if (at.sums == 0) return;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float* pair = &sums[i / 2][i % 2 * 2];
      shared_at<float>(at.sums + 2 * i * 16) = lane() & 4 ? pair[1] : pair[0];
    }
  }

  const GemvPlan& plan_;
  uint32_t memory_;
  uint32_t barriers_;
  const Pack<T, kPackWidth>* vectors_;
};

}  // namespace foveal::cuda
