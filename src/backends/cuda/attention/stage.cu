// Normalizes and rotates new tokens, and lays them out for the flash kernels: queries in scratch
// memory, keys and values in their pages.
//
// A thread moves one chunk of kStageHeads heads of one row; grid y counts those sets of heads. Past
// the blocks for rows, one more for each sequence zeroes the unused values of its last page. The
// flash kernels multiply whole pages, and a weight of zero does not cancel a NaN.

#include "backends/cuda/attention/head_transform.cuh"
#include "backends/cuda/attention/kernels.h"
#include "backends/cuda/attention/sequence.cuh"
#include "backends/cuda/dependent_launch.cuh"

namespace foveal::cuda {
namespace {

__device__ void clear_unused_values(const StageParams& p, int s) {
  const Sequence sequence(p.sequences, s);
  const int used = sequence.context % kBlockTokens;
  if (used == 0) return;
  const PageId page = sequence.page(p.sequences, sequence.context / kBlockTokens);
  const int slot = threadIdx.x % kBlockTokens;
  if (slot < used) return;

  const int width = p.heads.width;
  for (int head = blockIdx.y; head < p.heads.key_value; head += gridDim.y) {
    std::byte* values = value_tile(p.cache, width, page, head);
    for (int chunk = threadIdx.x / kBlockTokens; chunk < width / kChunkChannels;
         chunk += kStageThreads / kBlockTokens) {
      *reinterpret_cast<uint4*>(values + tile_offset(width, slot, chunk)) = {};
    }
  }
}

template <class T>
__device__ void stage_rows(const StageParams& p) {
  const HeadShape& heads = p.heads;
  const int lanes = lanes_per_head(heads.width);
  const int chunk = threadIdx.x % lanes;
  const int wanted_row = (blockIdx.x * kStageThreads + threadIdx.x) / lanes;
  const bool stores = wanted_row < p.sequences.rows && chunk * kChunkChannels < heads.width;
  const int local_row = min(wanted_row, p.sequences.rows - 1);
  const int row = p.sequences.first_row + local_row;
  const int first_head = blockIdx.y * kStageHeads;
  const int first_value = heads.query + heads.key_value;
  const int head_count = first_value + heads.key_value;

  uint4 fetched[kStageHeads];
#pragma unroll
  for (int i = 0; i < kStageHeads; ++i) {
    fetched[i] = fetch_chunk(p.tokens, heads, row, min(first_head + i, head_count - 1), chunk);
  }

  const HeadTransform transform(p.tokens, row, chunk);
  const Sequence sequence(
      p.sequences, find_sequence(p.sequences, row, [&](int s) { return p.sequences.starts[s]; }));
  const int index = sequence.context - sequence.rows + row - sequence.first_row;
  const PageId page = sequence.page(p.sequences, index / kBlockTokens);
  const int offset = tile_offset(heads.width, index % kBlockTokens, chunk);

#pragma unroll
  for (int i = 0; i < kStageHeads; ++i) {
    const int head = first_head + i;
    if (head >= head_count) break;
    std::byte* to;
    if (head < heads.query) {
      const int64_t token = int64_t{head / heads.group} * p.sequences.rows + local_row;
      to = p.queries + (token * heads.group + head % heads.group) * tile_bytes(heads.width, 1) +
           chunk * kChunkBytes;
    } else if (head < first_value) {
      to = key_tile(p.cache, heads.width, page, head - heads.query) + offset;
    } else {
      to = value_tile(p.cache, heads.width, page, head - first_value) + offset;
    }
    if (head < first_value) {
      fetched[i] = transform.apply<T>(p.tokens, heads.size, lanes, head >= heads.query, fetched[i]);
    }
    if (stores) *reinterpret_cast<uint4*>(to) = fetched[i];
  }
}

template <class T>
__global__ void __launch_bounds__(kStageThreads) stage(const StageParams p) {
  let_next_start();
  wait_for_inputs();
  if (blockIdx.x < p.row_blocks) {
    stage_rows<T>(p);
  } else {
    clear_unused_values(p, blockIdx.x - p.row_blocks);
  }
}

}  // namespace

AttentionKernel<StageParams> stage_kernel(DType dtype) {
  return {dtype == DType::kFloat16 ? stage<__half> : stage<__nv_bfloat16>, kStageThreads};
}

}  // namespace foveal::cuda
