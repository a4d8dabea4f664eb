#pragma once

// The bits of a block (layout.h) for each 4-bit format and model type T, and how a warp turns them
// into MMA operands.
//
// A step is 16 inputs. For each step a lane has one word of eight codes, which become the four
// registers of its A operand: 0 and 2 in the first row of its pair, 1 and 3 in the second. A block
// is two halves, each with the words of four steps side by side for each lane.
//
// A code is only masked into place, which makes it a subnormal or very small T. The scales are
// stored large enough to bring it back, and the row's factor undoes what is left, in float32.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "backends/cuda/gemm/four_bit/layout.h"
#include "backends/cuda/kernels/reduce.cuh"
#include "base/dtype.h"

namespace foveal::cuda {

inline constexpr int kStepInputs = 16;
inline constexpr int kHalfSteps = kBlockInputs / kStepInputs / 2;

__device__ inline int lane_id() { return threadIdx.x % kWarpSize; }
__device__ inline int pair_of_lane() { return lane_id() / 4; }

/// Arithmetic on two values of T in a word.
template <class T>
struct Packed {
  static constexpr bool kHalf = std::is_same_v<T, half>;
  using Two = std::conditional_t<kHalf, half2, nv_bfloat162>;

  __device__ static Two of(uint32_t word) { return reinterpret_cast<const Two&>(word); }
  __device__ static uint32_t bits(const Two& two) { return reinterpret_cast<const uint32_t&>(two); }
  /// One of the two, twice.
  __device__ static Two both(uint32_t word, int which) {
    const T value = which == 0 ? of(word).x : of(word).y;
    return {value, value};
  }
};

__device__ inline uint4 codes_of_half(const char* block, int half) {
  return reinterpret_cast<const uint4*>(block)[half * kWarpSize + lane_id()];
}

__device__ inline uint32_t word_of_step(const uint4& codes, int step) {
  return step == 0 ? codes.x : step == 1 ? codes.y : step == 2 ? codes.z : codes.w;
}

/// After the codes come the scales, as [group][row] values of T, and any zero points, as
/// [group][row] bytes. A pair's second row is 16 times too large, which saves shifts.
template <class Type, bool kZeroPoints>
class Int4Format {
 public:
  using T = Type;
  using P = Packed<T>;
  static constexpr bool kNvfp4 = false;
  /// T's least subnormal is 2^-kUnitExponent.
  static constexpr int kUnitExponent = P::kHalf ? 24 : 133;
  /// The exponent of a row's largest stored scale.
  static constexpr int kScaleExponent = P::kHalf ? 15 : 126;

  /// Where the first code of a register lies in its word. The second lies 16 bits higher.
  __device__ static uint32_t place(int reg, uint32_t code) { return code << 4 * reg; }

  /// A lane's part of half a block. It has scales and offsets for each 32 inputs.
  struct Half {
    uint4 codes;
    uint32_t scales[2];
    uint32_t offsets[2];  // Zero points; without them, -8 × scale.
  };

  __device__ explicit Int4Format(const FourBitStack& stack) : groups_(stack.block_groups) {}

  __device__ Half load(const char* block, int half) const {
    Half loaded{codes_of_half(block, half)};
    const char* scales = block + kBlockCodeBytes;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const unsigned pair = (2 * half + i) * groups_ / 4 * kStripPairs + pair_of_lane();
      loaded.scales[i] = reinterpret_cast<const uint32_t*>(scales)[pair];
      if constexpr (kZeroPoints) {
        const auto* points = reinterpret_cast<const uint16_t*>(scales) + groups_ * kStripRows;
        loaded.offsets[i] = __byte_perm(points[pair], 0, 0x4140);
      } else {
        loaded.offsets[i] = P::bits(__hmul2_rn(P::of(loaded.scales[i]), P::of(0x80808008)));
      }
    }
    return loaded;
  }

  __device__ static void dequantize(const Half& from, int step, uint32_t (&to)[4]) {
    constexpr uint32_t kMinusOne = P::kHalf ? 0xbc00bc00 : 0xbf80bf80;
    constexpr uint32_t kMinus16 = P::kHalf ? 0xcc00cc00 : 0xc180c180;
    const uint32_t word = word_of_step(from.codes, step);
#pragma unroll
    for (int reg = 0; reg < 4; ++reg) {
      const int row = reg % 2;
      const auto codes = P::of(word >> reg / 2 * 8 & 0x000f000f << 4 * row);
      const auto scale = P::both(from.scales[step / 2], row);
      const auto offset = P::both(from.offsets[step / 2], row);
      to[reg] = P::bits(
          kZeroPoints ? __hmul2_rn(__hfma2(offset, P::of(row ? kMinus16 : kMinusOne), codes), scale)
                      : __hfma2(codes, scale, offset));
    }
  }

 private:
  unsigned groups_;
};

/// After the codes come the scales, as [pair][two steps] words. Each is a byte of five exponent and
/// three mantissa bits, so that none is subnormal; a sign or a zero is moved to the codes. Code
/// times scale is exact in T.
template <class Type>
class Nvfp4Format {
 public:
  using T = Type;
  using P = Packed<T>;
  static constexpr bool kNvfp4 = true;
  static constexpr int kScaleBias = 22;     // Of a stored scale's exponent.
  static constexpr float kShortfall = 128;  // A dequantized value is too small by this factor.
  /// Where an even step's scale lies for the pair's first row. That of its second row lies 16 bits
  /// higher, and the next step's are these two rotated right by 8.
  static constexpr int kScaleShift = P::kHalf ? 7 : 4;

  /// As in Int4Format. The codes interlock so that few shifts bring each to T's sign and to the low
  /// end of its exponent.
  __device__ static uint32_t place(int reg, uint32_t code) {
    const uint32_t sign = code >> 3;
    const uint32_t size = code & 7;
    if (P::kHalf) return (reg < 2 ? sign << 15 | size << 9 : sign << 8 | size << 12) >> reg % 2 * 8;
    if (reg < 3) return (sign << 15 | size << 6) >> 3 * reg;
    return sign << 11 | (size >> 2) << 10 | (size & 3) << 13;
  }

  struct Half {
    uint4 codes;
    uint2 scales;
  };

  __device__ explicit Nvfp4Format(const FourBitStack&) {}

  __device__ Half load(const char* block, int half) const {
    const auto* scales = reinterpret_cast<const uint2*>(block + kBlockCodeBytes);
    return {codes_of_half(block, half), scales[2 * pair_of_lane() + half]};
  }

  __device__ static void dequantize(const Half& from, int step, uint32_t (&to)[4]) {
    const uint32_t word = word_of_step(from.codes, step);
    uint32_t scales = step < 2 ? from.scales.x : from.scales.y;
    if (step % 2 == 1) scales = __byte_perm(scales, 0, 0x2103);
    scales = select(0x00ff00ff << kScaleShift, scales, P::kHalf ? 0 : 0x70007000);
    if constexpr (P::kHalf) {
      const uint32_t others = select(0x0e0e0e0e, word >> 3, word << 7);
      to[0] = word;
      to[1] = word << 8;
      to[2] = others;
      to[3] = others << 8;
    } else {
      to[0] = word;
      to[1] = word << 3;
      to[2] = word << 6;
      to[3] = (word >> 10 & 0x001b001b) * (1 << 3 | 1 << 8 | 1 << 14);  // Three shifts in one.
    }
#pragma unroll
    for (int reg = 0; reg < 4; ++reg) {
      const uint32_t codes = to[reg] & (P::kHalf ? 0x8e008e00 : 0x81c081c0);
      to[reg] = P::bits(__hmul2_rn(P::of(codes), P::both(scales, reg % 2)));
    }
  }

 private:
  /// The bits of `set` under `mask` and of `clear` elsewhere, in one instruction.
  __device__ static uint32_t select(uint32_t mask, uint32_t set, uint32_t clear) {
    uint32_t bits;
    asm("lop3.b32 %0, %1, %2, %3, 0xca;" : "=r"(bits) : "r"(mask), "r"(set), "r"(clear));
    return bits;
  }
};

/// Returns `use(std::type_identity<Format>())` for the Format of a stack.
template <class Use>
auto with_format(DType dtype, const FourBitStack& stack, Use use) {
  const auto in_type = [&]<class T>(std::type_identity<T>) {
    if (stack.nvfp4) return use(std::type_identity<Nvfp4Format<T>>());
    if (stack.zero_points) return use(std::type_identity<Int4Format<T, true>>());
    return use(std::type_identity<Int4Format<T, false>>());
  };
  if (dtype == DType::kFloat16) return in_type(std::type_identity<half>());
  return in_type(std::type_identity<nv_bfloat16>());
}

}  // namespace foveal::cuda
