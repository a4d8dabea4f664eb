// The whole attention op, in one launch, for sequences with one new token.
//
// A block takes one split (a run of pages) of one sequence, and up to 16 query heads of one
// key-value head as the rows of its products. Grid x counts those sets of heads and grid y the
// splits of the batch, which every block derives from the lengths on the device.
//
// Warp w takes tokens 16w to 16w + 15 of each page, through a ring of its own in shared memory, so
// the main loop has no block-wide barrier. The new key and value are patched into the ring rather
// than read back from the cache. The block merges its warps, and the last block of a sequence to
// finish merges its splits, always in the same order.

#include "backends/cuda/attention/dispatch.cuh"
#include "backends/cuda/attention/head_transform.cuh"
#include "backends/cuda/attention/kernels.h"
#include "backends/cuda/attention/sequence.cuh"
#include "backends/cuda/attention/softmax.cuh"
#include "backends/cuda/attention/warp_products.cuh"
#include "backends/cuda/dependent_launch.cuh"

namespace foveal::cuda {
namespace {

constexpr int kSliceTokens = 16;
constexpr int kWarps = kBlockTokens / kSliceTokens;
constexpr int kThreads = kWarpSize * kWarps;
constexpr int kRingBytes = 16 * 1024;
constexpr int kPrefetchPages = 2;
constexpr int kMergeBatch = 17;  // Splits read at once: a third of what fills an H100 at 8 heads.

template <int kWidth>
struct Shared {
  /// After the last page, a warp's ring holds its sums: [row][width] floats.
  alignas(128) std::byte rings[kWarps][kRingBytes];
  std::byte queries[tile_bytes(kWidth, kDecodeRows)];
  uint4 new_token[2][kWidth / kChunkChannels];  // Its key and value.
  float2 totals[kWarps][kDecodeRows];           // Each row's reference and sum.
  PhaseBarrier filled[kWarps][kRingBytes / tile_bytes(kWidth, kSliceTokens)];
  bool merges_splits;
};

/// One block's share of the batch.
struct Work {
  int sequence;     // Also its row.
  int first_split;  // The sequence's splits, in grid y.
  int splits;
  int first_page;  // Entries of the page table.
  int pages;
  Visible visible;  // The new token is the last.
  int key_value_head;
  int first_head;  // Query heads.
  int rows;

  __device__ bool has_new_token() const { return blockIdx.y == first_split + splits - 1; }
};

__device__ int visible_pages(const DecodeParams& p, int s) {
  if (s >= p.sequences.count) return 0;
  const int index = p.sequences.context_lengths[s] - 1;
  return index / kBlockTokens - window_start(p.rule, index) / kBlockTokens + 1;
}

/// Cuts a sequence into splits of at least `share` pages. Merging costs about as much as attending
/// to two more pages, and grows with the splits, so short sequences get few.
__device__ int split_count(int pages, int share) {
  constexpr int kUnsplitPages = 3;
  constexpr int kEnoughPages = 4;  // For a split to be worth its place in a long merge.
  if (pages <= kUnsplitPages) return min(pages, 1);
  return ceil_div(pages, max(share, min(kEnoughPages, ceil_div(pages, kMergeBatch))));
}

/// Fills in the sequence and its splits, or returns false if the batch needs no such block.
__device__ bool find_split(const DecodeParams& p, Work& work) {
  const int lane = threadIdx.x % kWarpSize;
  int batch_pages = 0;
  for (int s = lane; s < p.sequences.count; s += kWarpSize) batch_pages += visible_pages(p, s);
  batch_pages = __reduce_add_sync(kAllLanes, batch_pages);
  const int share = ceil_div(batch_pages, p.target_splits);

  int passed = 0;
  for (int first = 0; first < p.sequences.count; first += kWarpSize) {
    const int pages = visible_pages(p, first + lane);
    const int splits = split_count(pages, share);
    int end = splits;
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const int below = __shfl_up_sync(kAllLanes, end, distance);
      if (lane >= distance) end += below;
    }
    end += passed;
    if (const unsigned beyond = __ballot_sync(kAllLanes, end > blockIdx.y)) {
      const int owner = __ffs(beyond) - 1;
      work.sequence = first + owner;
      work.splits = __shfl_sync(kAllLanes, splits, owner);
      work.first_split = __shfl_sync(kAllLanes, end - splits, owner);
      return true;
    }
    passed = __shfl_sync(kAllLanes, end, 31);
  }
  return false;
}

__device__ bool find_work(const DecodeParams& p, Work& work) {
  if (!find_split(p, work)) return false;
  const int index = p.sequences.context_lengths[work.sequence] - 1;
  work.visible = {window_start(p.rule, index), index};

  const int pages = visible_pages(p, work.sequence);
  const int split = blockIdx.y - work.first_split;
  const int skipped = pages * split / work.splits;
  work.first_page = work.visible.first / kBlockTokens + skipped;
  work.pages = pages * (split + 1) / work.splits - skipped;

  const int first_row = blockIdx.x / p.heads.key_value * kDecodeRows;
  work.key_value_head = blockIdx.x % p.heads.key_value;
  work.first_head = work.key_value_head * p.heads.group + first_row;
  work.rows = min(kDecodeRows, p.heads.group - first_row);
  return true;
}

/// Streams one warp's slices through its ring. Slice 2i is page i's keys and 2i + 1 its values.
/// Tokens that are not visible, or not yet in the cache, arrive as zeros. With bulk copies, whole
/// slices report to a barrier, and the others still go 16 bytes at a time.
template <int kWidth>
class SliceRing {
 public:
  static constexpr int kSliceBytes = tile_bytes(kWidth, kSliceTokens);
  static constexpr int kSlots = kRingBytes / kSliceBytes;

  __device__ SliceRing(const DecodeParams& p, const Work& work, Shared<kWidth>& shared)
      : p_(p),
        work_(work),
        shared_(shared),
        table_(p.sequences.pages + p.sequences.table_starts[work.sequence * p.sequences.groups]) {
    read_table(0);
    if (threadIdx.x % kWarpSize < kSlots) barrier(threadIdx.x % kWarpSize).start(1);
    __syncwarp();
  }

  __device__ int first_token(int page) const {
    return (work_.first_page + page) * kBlockTokens + threadIdx.x / kWarpSize * kSliceTokens;
  }

  __device__ PageId new_token_page() const { return table_[work_.visible.last / kBlockTokens]; }

  /// Brings the first pages to the L2 cache, which is safe while earlier kernels still write.
  __device__ void prefetch() const {
    if (threadIdx.x >= min(work_.pages, kPrefetchPages) || blockIdx.y >= p_.prefetching_splits)
      return;
    prefetch_bulk(key_tile(p_.cache, kWidth, page_ids_, work_.key_value_head),
                  2 * tile_bytes(kWidth, kBlockTokens), CachePolicy::normal());
  }

  __device__ void start() {
#pragma unroll
    for (int slice = 0; slice < kSlots; ++slice) request(slice);
  }

  /// Waits for the oldest slice, and returns its tile.
  __device__ uint32_t acquire(int slice) {
    std::byte* tile = slot(slice);
    if (p_.bulk_copies) {
      barrier(slice).wait(static_cast<unsigned>(slice) / kSlots % 2);
      if (is_whole(slice / 2)) return shared_address(tile);
    }
    wait_for_copies<kSlots - 1>();
    __syncwarp();
    const int row = work_.visible.last - first_token(slice / 2);
    if (row >= 0 && row < kSliceTokens) {
      const int chunk = threadIdx.x % kWarpSize;
      if (chunk < kWidth / kChunkChannels) {
        *reinterpret_cast<uint4*>(tile + tile_offset(kWidth, row, chunk)) =
            shared_.new_token[slice % 2][chunk];
      }
      __syncwarp();
    }
    return shared_address(tile);
  }

  __device__ void release(int slice) {
    __syncwarp();
    request(slice + kSlots);
  }

 private:
  __device__ std::byte* slot(unsigned slice) const {
    return shared_.rings[threadIdx.x / kWarpSize] + slice % kSlots * kSliceBytes;
  }

  __device__ PhaseBarrier& barrier(unsigned slice) const {
    return shared_.filled[threadIdx.x / kWarpSize][slice % kSlots];
  }

  /// Whether all of the warp's tokens in a page come from the cache.
  __device__ bool is_whole(int page) const {
    return first_token(page) >= work_.visible.first &&
           first_token(page) + kSliceTokens <= work_.visible.last;
  }

  __device__ void read_table(int first) {
    page_ids_ =
        table_[work_.first_page + min(first + int(threadIdx.x % kWarpSize), work_.pages - 1)];
  }

  __device__ void request(int slice) {
    const int page = slice / 2;
    if (page < work_.pages) {
      if (slice > 0 && slice % (2 * kWarpSize) == 0) read_table(page);
      const PageId id = __shfl_sync(kAllLanes, page_ids_, page % kWarpSize);
      const std::byte* from = key_tile(p_.cache, kWidth, id, work_.key_value_head) +
                              (slice % 2 * kWarps + threadIdx.x / kWarpSize) * kSliceBytes;
      const uint32_t to = shared_address(slot(slice));
      const bool bulk = p_.bulk_copies && is_whole(page);
      if (!bulk) copy_by_tokens(to, from, first_token(page));
      if (p_.bulk_copies && threadIdx.x % kWarpSize == 0) {
        if (bulk) {
          barrier(slice).expect(kSliceBytes);
          copy_bulk(to, from, kSliceBytes, CachePolicy::read_once(), barrier(slice));
        }
        barrier(slice).arrive();
      }
    }
    commit_copies();
  }

  __device__ void copy_by_tokens(uint32_t to, const std::byte* from, int first) const {
    const int lane = threadIdx.x % kWarpSize;
#pragma unroll
    for (int done = 0; done < kSliceBytes; done += kWarpSize * kChunkBytes) {
      const int at = done + lane * kChunkBytes;
      const int token = first + (at < kSliceBytes / 2 ? 0 : 8) + lane % 8;
      copy_async(to + at, from + at, token >= work_.visible.first && token < work_.visible.last);
    }
  }

  const DecodeParams& p_;
  const Work& work_;
  Shared<kWidth>& shared_;
  const PageId* table_;
  PageId page_ids_;  // The warp holds 32 entries of the table, one in each lane.
};

/// Puts the block's queries, and the new key and value, in shared memory, and those two in the
/// cache. It starts the ring once its own, more urgent loads are under way.
template <class T, int kWidth>
__device__ __forceinline__ void take_new_token(const DecodeParams& p, const Work& work,
                                               SliceRing<kWidth>& ring, Shared<kWidth>& shared) {
  constexpr int kLanes = lanes_per_head(kWidth);
  const int chunk = threadIdx.x % kLanes;
  // Each set of kLanes threads takes one head in a pass: the key, the value or a query.
  const int set = threadIdx.x / kLanes;
  constexpr int kPassQueries = kThreads / kLanes - 2;
  const HeadKind kind = set == 0 ? HeadKind::kKey : set == 1 ? HeadKind::kValue : HeadKind::kQuery;
  const ChunkReader reader(p.tokens, p.heads, kind, work.sequence, chunk);
  const HeadTransform<T, kWidth> transform(p.tokens, p.heads, kind, work.sequence, chunk);
  std::byte* slot = key_tile(p.cache, kWidth, ring.new_token_page(), work.key_value_head) +
                    tile_offset(kWidth, work.visible.last % kBlockTokens, chunk);
  const auto read = [&](int row) {
    const int head =
        kind == HeadKind::kQuery ? work.first_head + min(row, work.rows - 1) : work.key_value_head;
    return p.tokens.qkv.aligned ? reader.load(head) : reader.gather(head);
  };

  wait_for_inputs();
  uint4 next = read(set - 2);
  ring.start();
  for (int first = 0; first < work.rows; first += kPassQueries) {
    const int row = first + set - 2;
    const uint4 values = next;
    if (first + kPassQueries < work.rows) next = read(row + kPassQueries);
    const uint4 rotated = transform.apply(values, p.tokens.normalized);
    if (chunk >= kWidth / kChunkChannels) continue;
    if (kind == HeadKind::kQuery) {
      if (row >= work.rows) continue;
      *reinterpret_cast<uint4*>(shared.queries + tile_offset(kWidth, row, chunk)) = rotated;
    } else if (first == 0 && work.has_new_token()) {
      const uint4 stored = kind == HeadKind::kKey ? rotated : values;
      shared.new_token[set][chunk] = stored;
      *reinterpret_cast<uint4*>(slot + set * tile_bytes(kWidth, kBlockTokens)) = stored;
    }
  }
  __syncthreads();
}

/// Leaves each warp's sums and totals in shared memory.
template <class T, int kWidth>
__device__ __forceinline__ void attend(const DecodeParams& p, const Work& work,
                                       SliceRing<kWidth>& ring, Shared<kWidth>& shared) {
  RunningSoftmax softmax;
  float sums[1][kWidth / 2] = {};
  for (int page = 0; page < work.pages; ++page) {
    float scores[1][kSliceTokens / 2] = {};
    add_scores<T, kWidth>(scores, shared_address(shared.queries), ring.acquire(2 * page));
    ring.release(2 * page);

    cap_scores(scores[0], p.rule);
    mask_scores(scores[0], ring.first_token(page), work.visible, work.visible, work.visible);
    softmax.weigh(scores[0], p.rule);
    softmax.rescale(sums[0]);
    uint32_t weights[1][kSliceTokens / 4];
    pack_weights<T>(weights[0], scores[0]);

    add_values<T, kWidth>(sums, weights, ring.acquire(2 * page + 1));
    ring.release(2 * page + 1);
  }

  const int warp = threadIdx.x / kWarpSize;
  const int lane = threadIdx.x % kWarpSize;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = 8 * half + lane / 4;
    const float sum = softmax.sum(half);
    if (row >= work.rows) continue;
    if (lane % 4 == 0) shared.totals[warp][row] = {softmax.reference(half), sum};
    auto* to = reinterpret_cast<float2*>(shared.rings[warp]) + row * kWidth / 2 + lane % 4;
#pragma unroll
    for (int i = 2 * half; i < kWidth / 2; i += 4) {
      to[column_of(i) / 2] = {sums[0][i], sums[0][i + 1]};
    }
  }
  __syncthreads();
}

/// Four channels of one row, over some of its keys, before the division by the sum of weights.
struct Partial {
  float2 totals = {-INFINITY, 0};  // The reference and the sum.
  float4 values = {};

  __device__ void add(const Partial& part) {
    const float scale = fast_exp2(part.totals.x - totals.x);
    totals.y += scale * part.totals.y;
    values.x += scale * part.values.x;
    values.y += scale * part.values.y;
    values.z += scale * part.values.z;
    values.w += scale * part.values.w;
  }
};

/// Merges `load(0)` to `load(count - 1)`, with kBatch loads in flight.
template <int kBatch, class Load>
__device__ __forceinline__ Partial merge(int count, Load load) {
  Partial merged;
  for (int first = 0; first < count; first += kBatch) {
    Partial parts[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i < count) parts[i] = load(first + i);
    }
    Partial next{.totals = {merged.totals.x, 0}};
#pragma unroll
    for (const Partial& part : parts) next.totals.x = fmaxf(next.totals.x, part.totals.x);
    next.add(merged);
#pragma unroll
    for (const Partial& part : parts) next.add(part);
    merged = next;
  }
  return merged;
}

template <class T>
__device__ void store(const DecodeParams& p, const Work& work, int row, int channel,
                      const Partial& whole) {
  const float scale = __fdividef(1, whole.totals.y);
  uint16_t* head =
      p.out.data + work.sequence * p.out.stride + (work.first_head + row) * p.heads.size;
  const uint2 quad[] = {{pack<T>(whole.values.x * scale, whole.values.y * scale),
                         pack<T>(whole.values.z * scale, whole.values.w * scale)}};
  store_channels(p.out, p.heads.size, head, channel, quad);
}

/// Whether this block is the last of its sequence and heads to get here. It then sees what the
/// others wrote, and the counter is back at zero.
__device__ bool arrives_last(const DecodeParams& p, const Work& work, bool& shared_answer) {
  __syncthreads();
  if (threadIdx.x == 0) {
    const unsigned last = work.splits - 1;
    unsigned before;
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(before)
                 : "l"(p.arrivals + work.sequence * gridDim.x + blockIdx.x), "r"(last)
                 : "memory");
    shared_answer = before == last;
  }
  __syncthreads();
  return shared_answer;
}

template <class T, int kWidth>
__device__ __forceinline__ void finish(const DecodeParams& p, const Work& work,
                                       Shared<kWidth>& shared) {
  constexpr int kQuads = kWidth / 4;
  auto* split_values = reinterpret_cast<float4*>(p.split_values);
  auto* split_totals = reinterpret_cast<float2*>(p.split_totals);
  const auto split_row = [&](int split, int row) {
    return split * p.heads.query + work.first_head + row;
  };

  for (int i = threadIdx.x; i < work.rows * kQuads; i += kThreads) {
    const int row = i / kQuads;
    const int quad = i % kQuads;
    const Partial block = merge<kWarps>(kWarps, [&](int warp) {
      return Partial{shared.totals[warp][row], reinterpret_cast<float4*>(shared.rings[warp])[i]};
    });
    if (work.splits == 1) {
      store<T>(p, work, row, 4 * quad, block);
    } else {
      split_values[split_row(blockIdx.y, row) * kQuads + quad] = block.values;
      if (quad == 0) split_totals[split_row(blockIdx.y, row)] = block.totals;
    }
  }
  if (work.splits == 1 || !arrives_last(p, work, shared.merges_splits)) return;

  for (int i = threadIdx.x; i < work.rows * kQuads; i += kThreads) {
    const int row = i / kQuads;
    const int quad = i % kQuads;
    store<T>(p, work, row, 4 * quad, merge<kMergeBatch>(work.splits, [&](int split) {
               const int at = split_row(work.first_split + split, row);
               return Partial{__ldcg(split_totals + at), __ldcg(split_values + at * kQuads + quad)};
             }));
  }
}

template <class T, int kWidth>
__global__ void __launch_bounds__(kThreads) decode(const __grid_constant__ DecodeParams p) {
  extern __shared__ __align__(128) std::byte memory[];
  auto& shared = *reinterpret_cast<Shared<kWidth>*>(memory);

  let_next_start();
  Work work;
  // A spare block makes room at once. The others wait for inputs, and the launch ends with them.
  if (!find_work(p, work)) return;
  SliceRing<kWidth> ring(p, work, shared);
  ring.prefetch();
  take_new_token<T>(p, work, ring, shared);
  attend<T>(p, work, ring, shared);
  finish<T>(p, work, shared);
}

}  // namespace

AttentionKernel<DecodeParams> decode_kernel(DType dtype, int width) {
  return choose_instance(dtype, width, []<class T, int kWidth>(Instance<T, kWidth>) {
    return AttentionKernel<DecodeParams>{decode<T, kWidth>, kThreads, sizeof(Shared<kWidth>)};
  });
}

}  // namespace foveal::cuda
