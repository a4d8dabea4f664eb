#pragma once

// One block of the GEMV kernels (gemv_sm90.cu). It holds all its weights in shared memory, as
// weight tiles of eight whole rows, so it can request them at once and before its input exists.
// Warp (y, z) multiplies split y of the inputs (split-K) by tile z, in steps of 128 inputs.
//
// In a step, a lane holds eight inputs and their weights in four rows. MMA takes the dot products:
// the inputs of each quad (four lanes) are one column of its B operand, and only the diagonal of
// the result is kept.

#include <cstdint>
#include <type_traits>

#include "backends/cuda/gemm/grouped.cuh"
#include "backends/cuda/gemm/rounded_rows.cuh"
#include "backends/cuda/kernels/elements.cuh"
#include "backends/cuda/ptx/primitives.cuh"

namespace foveal::cuda {

inline constexpr int kGemvTileRows = 8;
inline constexpr int kGemvHalfRows = kGemvTileRows / 2;
inline constexpr int kMaxGemvWarps = 16;
inline constexpr int kMaxGemvSplits = 8;
inline constexpr int kStepLanes = kScaleBlock / kPackWidth;

/// The shape of a block, and the layout of its shared memory.
struct GemvPlan {
  int tiles;
  int vectors;  // Input vectors: one for all tiles, or one for each.
  int steps;    // Of 128 inputs, in a weight row.
  int splits;
  int split_steps;
  int row_bytes;
  bool row_scales;
  bool fp8_activations;

  FOVEAL_HOST_DEVICE int tile_bytes() const { return kGemvTileRows * row_bytes; }
  FOVEAL_HOST_DEVICE int packs() const { return vectors * steps * kStepLanes; }

  // Shared memory holds the weight tiles; the inputs; a unit (see `rescale`) for each quad's
  // inputs; the sums of each split, row and quad; the FP8 scales of each half tile; and
  // those of each row.
  FOVEAL_HOST_DEVICE int inputs_at() const { return tiles * tile_bytes(); }
  FOVEAL_HOST_DEVICE int units_at() const { return inputs_at() + packs() * 16; }
  FOVEAL_HOST_DEVICE int sums_at() const { return units_at() + packs(); }
  FOVEAL_HOST_DEVICE int scales_at() const {
    return sums_at() + tiles * splits * kGemvTileRows * 16;
  }
  FOVEAL_HOST_DEVICE int row_scales_at() const { return scales_at() + tiles * steps * 8; }
  FOVEAL_HOST_DEVICE int bytes() const {
    return row_scales_at() + (row_scales ? tiles * kGemvTileRows * 4 : 0);
  }
};

/// Makes the compiler compute `value` here rather than where it is used. Nothing hides the latency
/// of the code after `wait_for_inputs`, so all addresses are computed before it.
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
struct HalfTile {
  int64_t first;
  int rows = kGemvHalfRows;  // Any that are missing hold garbage, whose sums are never read.
};

template <class T, bool kFp8>
class GemvBlock {
 public:
  /// The vectors are the rows of `in` from `row` on, and are not read before `multiply`. Several
  /// must lie end to end. One may come with its rounded form.
  __device__ GemvBlock(const GemvPlan& plan, const Matrix& in, int row)
      : plan_(plan), in_(in), row_(row) {
    extern __shared__ __align__(128) char gemv_memory[];
    __shared__ Mbarrier barriers[kMaxGemvWarps];
    memory_ = shared_address(gemv_memory);
    barriers_ = shared_address(barriers);
    if (fetches() && lane() < plan.tiles) barriers[lane()].start(kWarpSize);
    __syncwarp();
  }

  __device__ static int lane() { return threadIdx.x % kWarpSize; }
  __device__ static int thread() {
    return (threadIdx.z * blockDim.y + threadIdx.y) * kWarpSize + lane();
  }

  /// Whether this is the first warp, which calls `fetch` for every tile; another may after a
  /// barrier. The others load the inputs.
  __device__ static bool fetches() { return threadIdx.y == 0 && threadIdx.z == 0; }

  __device__ void fetch(int tile, const WeightStack& weights, HalfTile upper, HalfTile lower) {
    const int half = lane() % 2;
    const HalfTile own = half == 0 ? upper : lower;
    Mbarrier& barrier = shared_at<Mbarrier>(barriers_ + tile * sizeof(Mbarrier));
    if (lane() < 2 && own.rows > 0) {
      const int bytes = own.rows * plan_.row_bytes;
      barrier.expect(bytes);
      copy_bulk(memory_ + (2 * tile + half) * kGemvHalfRows * plan_.row_bytes,
                static_cast<const char*>(weights.values) + own.first * plan_.row_bytes, bytes,
                CachePolicy::read_once(), barrier);
    }
    if (kFp8 && own.rows > 0) {
      const float* from = scales_of(weights, own.first);
#pragma unroll 1
      for (int step = lane() / 2; step < plan_.steps; step += kWarpSize / 2) {
        copy_float(scales(tile, step) + half * 4, from + step);
      }
      if (const int row = lane() / 2; plan_.row_scales && row < own.rows) {
        copy_float(row_scale(tile * kGemvTileRows + half * kGemvHalfRows + row),
                   weights.row_scales + own.first + row);
      }
    }
    barrier.arrive_after_copies();
  }

  /// Waits for the kernel before this one, calls `waited`, and multiplies. Returns, to thread 8 ×
  /// tile + row, the sum of that weight row.
  template <class Waited>
  __device__ float multiply(Waited waited) {
    const Staging staging = plan_staging();
    const LaneWork work = plan_lane();
    const uint32_t total_at =
        in_advance(sums(thread() / kGemvTileRows, 0, thread() % kGemvTileRows));
    const int terms = in_advance(thread() < plan_.tiles * kGemvTileRows ? plan_.splits : 0);
    // The condition always holds. It keeps the assembler from moving the wait above the addresses.
    const uint32_t all = reinterpret_cast<uintptr_t>(staging.from) % 256 | staging.to |
                         staging.unit_to | work.weights | work.inputs | work.unit | work.scales |
                         work.sums | total_at | terms | (staging.left ^ work.steps) % 256U;
    if (all != UINT32_MAX) wait_for_inputs();
    waited();
    stage(staging);
    __syncthreads();
    add_up(work);
    __syncthreads();
    float total = 0;
#pragma unroll
    for (int split = 0; split < kMaxGemvSplits; ++split) {
      const float4 quads =
          split < terms ? shared_at<float4>(total_at + split * kGemvTileRows * 16) : float4{};
      total += (quads.x + quads.y) + (quads.z + quads.w);
    }
    if (kFp8 && plan_.row_scales && terms > 0) total *= shared_at<float>(row_scale(thread()));
    return total;
  }

 private:
  using Operand = std::conditional_t<kFp8, __half, T>;

  static constexpr int kPackBytes = kFp8 ? 8 : 16;  // Of weights.

  /// A thread's part in bringing the vectors to shared memory: a pack in each round.
  struct Staging {
    const char* from;
    uint32_t to;
    uint32_t unit_to;
    int stride;
    int left;  // Packs from the warp's first to the end.
  };

  /// Where a lane finds its first step, and leaves its sums.
  struct LaneWork {
    uint32_t barrier;
    uint32_t weights;
    uint32_t inputs;
    uint32_t unit;
    uint32_t scales;
    uint32_t sums;  // Zero for lanes off the diagonal.
    int steps;
  };

  /// The hardware converts FP8 only to float16, so bfloat16 inputs become float16 too. To fit its
  /// range, each quad's inputs are divided by a power of two, their unit. That keeps every bit of
  /// those within 2³¹ of the quad's largest, and the rest are too small to reach a float32 sum.
  /// Returns the unit.
  __device__ static float rescale(uint4& values) {
    if constexpr (std::is_same_v<T, __half>) return 1;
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

  /// For W8A8: rounds the values to FP8, and leaves them as float16. Their scale is the unit.
  __device__ static float round(uint4& values) {
    const Pack<T, kPackWidth> in{{values.x, values.y, values.z, values.w}};
    const float scale = scale_of_group<kStepLanes, kPackWidth>(in);
    const float inverse = __frcp_rn(scale);
    const auto pair = [&](int i) {
      return e4m3_as_float16(to_e4m3_pair(in[i] * inverse, in[i + 1] * inverse));
    };
    values = {pair(0), pair(2), pair(4), pair(6)};
    return scale;
  }

  /// Eight weights, or rounded inputs, as the MMA takes them.
  __device__ static uint4 operands_at(uint32_t address) {
    if constexpr (!kFp8) return shared_at<uint4>(address);
    const uint2 quantized = shared_at<uint2>(address);
    uint16_t pairs[4];
    asm("mov.b32 {%0, %1}, %4; mov.b32 {%2, %3}, %5;"
        : "=h"(pairs[0]), "=h"(pairs[1]), "=h"(pairs[2]), "=h"(pairs[3])
        : "r"(quantized.x), "r"(quantized.y));
    return {e4m3_as_float16(pairs[0]), e4m3_as_float16(pairs[1]), e4m3_as_float16(pairs[2]),
            e4m3_as_float16(pairs[3])};
  }

  __device__ uint32_t input(int pack) const { return memory_ + plan_.inputs_at() + pack * 16; }
  __device__ uint32_t unit(int pack) const { return memory_ + plan_.units_at() + (pack & ~3); }
  __device__ uint32_t sums(int tile, int split, int row) const {
    return memory_ + plan_.sums_at() + ((tile * plan_.splits + split) * kGemvTileRows + row) * 16;
  }
  __device__ uint32_t scales(int tile, int step) const {
    return memory_ + plan_.scales_at() + (tile * plan_.steps + step) * 8;
  }

  __device__ uint32_t row_scale(int row) const { return memory_ + plan_.row_scales_at() + row * 4; }

  __device__ bool comes_rounded() const { return kFp8 && plan_.fp8_activations && in_.rounded; }

  __device__ Staging plan_staging() const {
    const int pack = thread() - kWarpSize;
    const void* from = packs_of<T, kPackWidth>(in_, row_) + pack;
    if (comes_rounded()) from = RoundedRows(in_.rounded, in_).row(row_) + pack * kPackWidth;
    return {static_cast<const char*>(from), in_advance(input(pack)), in_advance(unit(pack)),
            in_advance((plan_.tiles * plan_.splits - 1) * kWarpSize),
            __shfl_sync(kAllLanes, fetches() ? 0 : plan_.packs() - pack, 0)};
  }

  __device__ void stage_rounded(Staging at) const {
    const RoundedRows rounded(in_.rounded, in_);
#pragma unroll 1
    for (int i = 0; i + lane() < at.left; i += at.stride) {
      asm volatile("cp.async.ca.shared.global [%0], [%1], 8;" ::"r"(at.to + i * 16),
                   "l"(at.from + i * kPackWidth)
                   : "memory");
      const int step = (thread() - kWarpSize + i) / kStepLanes;
      if (lane() % 4 == 0) copy_float(at.unit_to + i, rounded.scales(step) + row_);
    }
    finish_copies();
#pragma unroll 1
    for (int i = 0; i + lane() < at.left; i += at.stride) {
      shared_at<uint4>(at.to + i * 16) = operands_at(at.to + i * 16);
    }
  }

  __device__ void stage(Staging at) const {
    if (at.left <= 0) return;
    if (comes_rounded()) return stage_rounded(at);
#pragma unroll 1
    for (int i = 0; i < at.left; i += at.stride) {
      if (i + lane() >= at.left) continue;
      asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(at.to + i * 16),
                   "l"(at.from + i * 16)
                   : "memory");
    }
    finish_copies();
    if constexpr (kFp8) {
#pragma unroll 1
      for (int i = 0; i < at.left; i += at.stride) {
        const bool present = i + lane() < at.left;
        uint4& staged = shared_at<uint4>(at.to + i * 16);
        uint4 values = present ? staged : uint4{};
        const float unit = plan_.fp8_activations ? round(values) : rescale(values);
        if (!present) continue;
        staged = values;
        shared_at<float>(at.unit_to + i) = unit;
      }
    }
  }

  /// A lane takes rows 0, 2, 4 and 6 of its weight tile, or rows 1, 3, 5 and 7.
  __device__ LaneWork plan_lane() const {
    const int tile = threadIdx.z;
    const int step = threadIdx.y * plan_.split_steps;
    const int row = lane() / kStepLanes;
    const int place = step * kStepLanes + lane() % kStepLanes;
    const int pack = (plan_.vectors > 1 ? tile * plan_.steps * kStepLanes : 0) + place;
    const bool on_diagonal = lane() % 4 == lane() / 8;
    return {
        in_advance(barriers_ + tile * uint32_t{sizeof(Mbarrier)}),
        in_advance(memory_ + (tile * kGemvTileRows + row) * plan_.row_bytes + place * kPackBytes),
        in_advance(input(pack)),
        in_advance(unit(pack)),
        in_advance(scales(tile, step)),
        in_advance(on_diagonal ? sums(tile, threadIdx.y, row) + (lane() & 12) : 0),
        __shfl_sync(kAllLanes, min(plan_.split_steps, plan_.steps - step), 0)};
  }

  __device__ void add_up(LaneWork at) const {
    float sums[2][4] = {};
    shared_at<Mbarrier>(at.barrier).wait(0);
#pragma unroll 1
    for (int step = 0; step < at.steps; ++step) {
      const uint4 in = shared_at<uint4>(at.inputs);
      uint4 rows[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) rows[i] = operands_at(at.weights + 2 * i * plan_.row_bytes);
      const float unit = kFp8 ? shared_at<float>(at.unit) : 1;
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
  const Matrix& in_;
  int row_;
  uint32_t memory_;
  uint32_t barriers_;
};

}  // namespace foveal::cuda
