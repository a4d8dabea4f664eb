#pragma once

// Turns the heads of a new token into their stored form. Each thread owns one chunk of a head, and
// `lanes_per_head` neighbouring threads own all of it.

#include "backends/cuda/attention/kernels.h"
#include "backends/cuda/attention/primitives.cuh"

namespace foveal::cuda {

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

/// Starts loading one chunk of head `head` of a qkv row, counted over queries, keys and values. A
/// value is then in stored form; a query or a key goes on to `HeadTransform::apply`.
__device__ __forceinline__ uint4 fetch_chunk(const NewTokens& tokens, const HeadShape& heads,
                                             int row, int head, int chunk) {
  const uint16_t* from = tokens.qkv.data + row * tokens.qkv.stride + head * heads.size;
  const int split_pairs = head < heads.query + heads.key_value ? tokens.split_pairs : 0;
  if (!tokens.qkv.aligned) return gather_chunk(from, heads.size, chunk, split_pairs);

  const bool split = chunk * kChunkPairs < split_pairs;
  const int first = chunk * (split ? kChunkPairs : kChunkChannels);
  const int second = first + (split ? split_pairs : kChunkPairs);
  uint2 x = {};
  uint2 y = {};
  if (first < heads.size) x = *reinterpret_cast<const uint2*>(from + first);
  if (second < heads.size) y = *reinterpret_cast<const uint2*>(from + second);
  return {x.x, x.y, y.x, y.y};
}

/// The norm and rotation of one chunk, for every head of one token.
class HeadTransform {
 public:
  __device__ HeadTransform(const NewTokens& tokens, int row, int chunk)
      : constants_(tokens.constants[chunk]),
        interleave_(tokens.qkv.aligned && chunk * kChunkPairs < tokens.split_pairs) {
    const Position at = tokens.pairs > 0 ? tokens.positions[row] : Position{};
#pragma unroll
    for (int i = 0; i < kChunkPairs; ++i) {
      const int axis = constants_.axes[i];
      const int position = axis == 0 ? at.axis[0] : axis == 1 ? at.axis[1] : at.axis[2];
      const float angle = within_one_turn(static_cast<float>(position) * constants_.frequencies[i]);
      const bool rotated = chunk * kChunkPairs + i < tokens.pairs;
      cos_[i] = rotated ? __cosf(angle) * tokens.magnitude : 1;
      sin_[i] = rotated ? __sinf(angle) * tokens.magnitude : 0;
    }
  }

  /// All 32 lanes must call it together.
  template <class T>
  __device__ uint4 apply(const NewTokens& tokens, int size, int lanes, bool is_key,
                         uint4 fetched) const {
    if (interleave_) {
      fetched = {
          __byte_perm(fetched.x, fetched.z, 0x5410), __byte_perm(fetched.x, fetched.z, 0x7632),
          __byte_perm(fetched.y, fetched.w, 0x5410), __byte_perm(fetched.y, fetched.w, 0x7632)};
    }
    const float2 pairs[kChunkPairs] = {unpack<T>(fetched.x), unpack<T>(fetched.y),
                                       unpack<T>(fetched.z), unpack<T>(fetched.w)};
    float scale = 1;
    if (tokens.query_norm.present || tokens.key_norm.present) {
      const float mean_square = __fdividef(sum_of_squares(pairs, lanes), size);
      const HeadNorm norm = is_key ? tokens.key_norm : tokens.query_norm;
      if (norm.present) scale = rsqrtf(mean_square + norm.epsilon);
    }
    uint32_t words[kChunkPairs];
#pragma unroll
    for (int i = 0; i < kChunkPairs; ++i) {
      const float x = pairs[i].x * scale * weight(is_key, 2 * i);
      const float y = pairs[i].y * scale * weight(is_key, 2 * i + 1);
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

  static __device__ float sum_of_squares(const float2 (&pairs)[kChunkPairs], int lanes) {
    float sum = 0;
#pragma unroll
    for (const float2& pair : pairs) sum += pair.x * pair.x + pair.y * pair.y;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      if (distance < lanes) sum += __shfl_xor_sync(kAllLanes, sum, distance);
    }
    return sum;
  }

  __device__ float weight(bool is_key, int i) const {
    return is_key ? constants_.key_weights[i] : constants_.query_weights[i];
  }

  ChunkConstants constants_;
  bool interleave_;
  float cos_[kChunkPairs];
  float sin_[kChunkPairs];
};

}  // namespace foveal::cuda
