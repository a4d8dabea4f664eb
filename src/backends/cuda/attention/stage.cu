// Applies the head norms and RoPE to new tokens, and lays them out (layout.h): queries as
// rows of chunks, keys and values in their pages. It runs before every launch of a flash kernel,
// and without the queries before `decode` verifies drafts.
//
// A block takes a few rows, and up to kStageHeads heads of one kind; grid y counts those sets of
// heads. A thread reads one chunk of each. Keys and values are transposed through shared memory, so
// that neighbouring threads write neighbouring slots.
//
// Past the blocks for rows, one more for each sequence zeroes the unused values of its last page.
// The flash kernels multiply whole pages, and a weight of zero does not cancel a NaN.

#include "backends/cuda/attention/dispatch.cuh"
#include "backends/cuda/attention/fp8_cache.cuh"
#include "backends/cuda/attention/head_transform.cuh"
#include "backends/cuda/attention/kernels.h"
#include "backends/cuda/attention/sequence.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace foveal::cuda {
namespace {

template <int kWidth>
__device__ void clear_unused_values(const StageParams& p, int s) {
  const Sequence sequence(p.sequences, s);
  const int used = sequence.context % kBlockTokens;
  const int slot = threadIdx.x % kBlockTokens;
  if (used == 0 || slot < used) return;

  const PageId page = sequence.page(p.sequences, sequence.context / kBlockTokens);
  for (int head = blockIdx.y; head < p.heads.key_value; head += gridDim.y) {
    std::byte* values = key_tile(p.cache, kWidth, page, head) + p.cache.tile_bytes(kWidth);
    for (int chunk = threadIdx.x / kBlockTokens; chunk < kWidth / kChunkChannels;
         chunk += kStageThreads / kBlockTokens) {
      if (p.cache.fp8) {
        *reinterpret_cast<uint2*>(values + fp8_offset(kWidth, slot, chunk)) = {};
      } else {
        *reinterpret_cast<uint4*>(values + tile_offset(kWidth, slot, chunk)) = {};
      }
    }
  }
}

/// The heads of one block.
struct HeadSet {
  HeadKind kind;
  int first;  // Among those of its kind.
  int count;

  __device__ explicit HeadSet(const HeadShape& heads) {
    const int query_sets = ceil_div(heads.query, kStageHeads);
    const int set = blockIdx.y - query_sets;
    kind = set < 0 ? HeadKind::kQuery : set % 2 == 0 ? HeadKind::kKey : HeadKind::kValue;
    first = (set < 0 ? blockIdx.y : set / 2) * kStageHeads;
    count = min(kStageHeads, (set < 0 ? heads.query : heads.key_value) - first);
  }
};

/// `row` counts from the first of the launch. Chunks past the set's end repeat its last head.
template <class T, int kWidth>
__device__ __forceinline__ void read_heads(const StageParams& p, const HeadSet& set, int row,
                                           int chunk, uint4 (&chunks)[kStageHeads]) {
  row = p.sequences.first_row + min(row, p.sequences.rows - 1);
  const ChunkReader reader(p.tokens, p.heads, set.kind, row, chunk);
  if (p.tokens.qkv.aligned) {
#pragma unroll
    for (int i = 0; i < kStageHeads; ++i) {
      chunks[i] = reader.load(set.first + min(i, set.count - 1));
    }
  } else {
#pragma unroll
    for (int i = 0; i < kStageHeads; ++i) {
      chunks[i] = reader.gather(set.first + min(i, set.count - 1));
    }
  }
  if (set.kind == HeadKind::kValue && !p.tokens.value_norm.present) return;

  const HeadTransform<T, kWidth> transform(p.tokens, p.heads, set.kind, row, chunk);
  if (p.tokens.normalized) {
#pragma unroll
    for (uint4& values : chunks) values = transform.apply(values, true);
  } else {
#pragma unroll
    for (uint4& values : chunks) values = transform.apply(values, false);
  }
}

template <class T, int kWidth>
__device__ __forceinline__ void write_to_pages(const StageParams& p, const HeadSet& set,
                                               const uint4 (&chunks)[kStageHeads]) {
  constexpr int kLanes = lanes_per_head(kWidth);
  constexpr int kRows = kStageThreads / kLanes;
  __shared__ uint4 shared[kStageHeads][kRows][kLanes + 1];
#pragma unroll
  for (int i = 0; i < kStageHeads; ++i) {
    shared[i][threadIdx.x / kLanes][threadIdx.x % kLanes] = chunks[i];
  }
  __syncthreads();

  const int chunk = threadIdx.x / kRows;
  const int row = p.sequences.first_row + blockIdx.x * kRows + threadIdx.x % kRows;
  if (row - p.sequences.first_row >= p.sequences.rows || chunk >= kWidth / kChunkChannels) return;
  const Sequence sequence(
      p.sequences, find_sequence(p.sequences, row, [&](int s) { return p.sequences.starts[s]; }));
  const int index = sequence.context - sequence.rows + row - sequence.first_row;
  const PageId page = sequence.page(p.sequences, index / kBlockTokens);
  const int slot = index % kBlockTokens;
  std::byte* tile = key_tile(p.cache, kWidth, page, set.first) +
                    (set.kind == HeadKind::kValue ? p.cache.tile_bytes(kWidth) : 0);
#pragma unroll 2
  for (int i = 0; i < set.count; ++i, tile += 2 * p.cache.tile_bytes(kWidth)) {
    const uint4 values = shared[i][threadIdx.x % kRows][chunk];
    if (p.cache.fp8) {
      *reinterpret_cast<uint2*>(tile + fp8_offset(kWidth, slot, chunk)) = quantize_chunk<T>(
          values, set.kind == HeadKind::kKey ? p.cache.key_factor : p.cache.value_factor);
    } else {
      *reinterpret_cast<uint4*>(tile + tile_offset(kWidth, slot, chunk)) = values;
    }
  }
}

template <class T, int kWidth>
__global__ void __launch_bounds__(kStageThreads) stage(const __grid_constant__ StageParams p) {
  let_next_start();
  wait_for_inputs();
  if (blockIdx.x >= p.row_blocks) return clear_unused_values<kWidth>(p, blockIdx.x - p.row_blocks);

  const HeadSet set(p.heads);
  if (set.kind == HeadKind::kQuery && p.queries.data == nullptr) return;
  const int chunk = threadIdx.x % lanes_per_head(kWidth);
  const int row = (blockIdx.x * kStageThreads + threadIdx.x) / lanes_per_head(kWidth);
  uint4 chunks[kStageHeads];
  read_heads<T, kWidth>(p, set, row, chunk, chunks);
  if (set.kind != HeadKind::kQuery) return write_to_pages<T, kWidth>(p, set, chunks);

  // The queries may overwrite what other threads of their head read.
  lanes_per_head(kWidth) > kWarpSize ? __syncthreads() : __syncwarp();
  if (row >= p.sequences.rows || chunk >= p.queries.chunks) return;
  uint4* to = p.queries.data + row * p.queries.stride + set.first * p.queries.chunks + chunk;
#pragma unroll
  for (int i = 0; i < kStageHeads; ++i) {
    if (i < set.count) to[i * p.queries.chunks] = chunks[i];
  }
}

}  // namespace

AttentionKernel<StageParams> stage_kernel(DType dtype, int width) {
  return choose_instance(dtype, width, []<class T, int kWidth>(Instance<T, kWidth>) {
    return AttentionKernel<StageParams>{stage<T, kWidth>, kStageThreads};
  });
}

}  // namespace foveal::cuda
