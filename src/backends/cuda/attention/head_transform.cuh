#pragma once

// Turns the heads of a new token into their stored form. Each thread owns one chunk of a head, and
// `lanes_per_head` neighbouring threads own all of it.

#include <algorithm>

#include "backends/cuda/attention/kernels.h"
#include "backends/cuda/ptx/primitives.cuh"

namespace foveal::cuda {

enum class HeadKind { kQuery, kKey, kValue };

/// One chunk in stored order, from a head of any size and alignment.
inline __device__ __noinline__ uint4 gather_chunk(const uint16_t* head, int size, int chunk,
                                                  int split_pairs) {
  uint32_t words[kChunkPairs] = {};
#pragma unroll
  for (int i = 0; i < kChunkChannels; ++i) {
    const int channel = source_channel(chunk * kChunkChannels + i, split_pairs);
    if (channel < size) words[i / 2] |= uint32_t{head[channel]} << (i % 2 * 16);
  }
  return {words[0], words[1], words[2], words[3]};
}

/// Reads one chunk of the heads of one kind in a row of qkv. A value without a norm is then in
/// stored form; any other head goes on to `HeadTransform::apply`.
class ChunkReader {
 public:
  __device__ ChunkReader(const NewTokens& tokens, const HeadShape& heads, HeadKind kind, int row,
                         int chunk)
      : size_(heads.size),
        chunk_(chunk),
        split_pairs_(kind == HeadKind::kValue ? 0 : tokens.split_pairs) {
    const int skipped = kind == HeadKind::kQuery ? 0
                        : kind == HeadKind::kKey ? heads.first_key
                                                 : heads.first_value;
    heads_ = tokens.qkv.data + row * tokens.qkv.stride + skipped * size_;
  }

  /// For rows that are `aligned`. Split pairs come as four first channels and four second ones.
  __device__ uint4 load(int head) const {
    const bool split = chunk_ * kChunkPairs < split_pairs_;
    const int first = chunk_ * (split ? kChunkPairs : kChunkChannels);
    const int second = first + (split ? split_pairs_ : kChunkPairs);
    uint2 x = {};
    uint2 y = {};
    if (first < size_) x = *reinterpret_cast<const uint2*>(heads_ + first + head * size_);
    if (second < size_) y = *reinterpret_cast<const uint2*>(heads_ + second + head * size_);
    return {x.x, x.y, y.x, y.y};
  }

  /// For all other rows.
  __device__ uint4 gather(int head) const {
    return gather_chunk(heads_ + head * size_, size_, chunk_, split_pairs_);
  }

 private:
  const uint16_t* heads_;
  int size_;
  int chunk_;
  int split_pairs_;
};

/// The norm and rotation of one chunk, for the heads of one kind of one token.
template <class T, int kWidth>
class HeadTransform {
 public:
  __device__ HeadTransform(const NewTokens& tokens, const HeadShape& heads, HeadKind kind, int row,
                           int chunk)
      : norm_(kind == HeadKind::kQuery ? tokens.query_norm
              : kind == HeadKind::kKey ? tokens.key_norm
                                       : tokens.value_norm),
        interleave_(kind != HeadKind::kValue && tokens.qkv.aligned &&
                    chunk * kChunkPairs < tokens.split_pairs) {
    inverse_size_ = __fdividef(1, heads.size);
    const ChunkConstants& constants = tokens.constants[chunk];
    const ChunkRope rope = constants.rope;
    weights_ = constants.weights[static_cast<int>(kind)];
    const Position at = tokens.pairs > 0 ? tokens.positions[row] : Position{};
#pragma unroll
    for (int i = 0; i < kChunkPairs; ++i) {
      const int axis = rope.axes[i];
      const int position = axis == 0 ? at.axis[0] : axis == 1 ? at.axis[1] : at.axis[2];
      const float angle = within_one_turn(static_cast<float>(position) * rope.frequencies[i]);
      const bool rotated = kind != HeadKind::kValue && chunk * kChunkPairs + i < tokens.pairs;
      cos_[i] = rotated ? __cosf(angle) * tokens.magnitude : 1;
      sin_[i] = rotated ? __sinf(angle) * tokens.magnitude : 0;
    }
  }

  /// Makes the compiler compute the angles here, rather than where they are first used.
  __device__ __forceinline__ void settle() {
    pin(cos_);
    pin(sin_);
  }

  /// `normalized` is that of the tokens. All 32 lanes must call it together, and the whole
  /// block if a head takes two warps.
  __device__ __forceinline__ uint4 apply(uint4 read, bool normalized) const {
    if (interleave_) {
      read = {__byte_perm(read.x, read.z, 0x5410), __byte_perm(read.x, read.z, 0x7632),
              __byte_perm(read.y, read.w, 0x5410), __byte_perm(read.y, read.w, 0x7632)};
    }
    float2 pairs[kChunkPairs] = {unpack<T>(read.x), unpack<T>(read.y), unpack<T>(read.z),
                                 unpack<T>(read.w)};
    if (normalized) normalize(pairs);
    uint32_t words[kChunkPairs];
#pragma unroll
    for (int i = 0; i < kChunkPairs; ++i) {
      const auto [x, y] = pairs[i];
      words[i] = pack<T>(x * cos_[i] - y * sin_[i], y * cos_[i] + x * sin_[i]);
    }
    return {words[0], words[1], words[2], words[3]};
  }

 private:
  /// The fast sine is accurate only near zero, and angles reach hundreds of thousands.
  static __device__ float within_one_turn(float angle) {
    constexpr double kTurn = 6.283185307179586;
    return static_cast<float>(angle - kTurn * rint(angle * (1 / kTurn)));
  }

  __device__ __forceinline__ void normalize(float2 (&pairs)[kChunkPairs]) const {
    float squares = 0;
#pragma unroll
    for (const auto [x, y] : pairs) squares = fmaf(x, x, fmaf(y, y, squares));
    constexpr int kLanesInWarp = std::min(lanes_per_head(kWidth), kWarpSize);
#pragma unroll
    for (int distance = 1; distance < kLanesInWarp; distance *= 2) {
      squares += __shfl_xor_sync(kAllLanes, squares, distance);
    }
    if constexpr (lanes_per_head(kWidth) > kWarpSize) {
      __shared__ float of_warp[kWarpSize];
      const int warp = threadIdx.x / kWarpSize;
      if (threadIdx.x % kWarpSize == 0) of_warp[warp] = squares;
      __syncthreads();
      squares += of_warp[warp ^ 1];
      __syncthreads();
    }
    const float scale = norm_.present ? rsqrtf(squares * inverse_size_ + norm_.epsilon) : 1;
#pragma unroll
    for (int i = 0; i < kChunkPairs; ++i) {
      pairs[i].x *= scale * weights_.values[2 * i];
      pairs[i].y *= scale * weights_.values[2 * i + 1];
    }
  }

  HeadNorm norm_;
  float inverse_size_;
  bool interleave_;
  ChunkWeights weights_;
  float cos_[kChunkPairs];
  float sin_[kChunkPairs];
};

}  // namespace foveal::cuda
