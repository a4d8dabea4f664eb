// Paged decode attention in one launch: the head norms, RoPE, the KV cache write and
// softmax(q Kᵀ) V. Chosen for the sequences with one new token, and for each row of a step that
// verifies drafts, on any GPU.
//
// A block has the query heads of one KV head as the rows of its MMAs, and visits its pages in turn
// (decode_work.cuh splits them; decode_merge.cuh merges the results). Its warps divide a page's
// keys by token and its values by channel, and trade the softmax weights through shared memory. The
// new key and value are patched into the last page rather than read back from the cache,
// unless the layer shares another's. With heads of 512, two warps take the same keys, each half of
// their channels, and trade partial scores.
//
// Pages (layout.h) go straight to registers, so a block is small enough to share an SM with the
// GEMMs before and after it. It thus loads its first page, RoPE angles and norm weights before the
// queries exist, and the next GEMM streams weights while it runs.

#include "backends/cuda/attention/decode_merge.cuh"
#include "backends/cuda/attention/dispatch.cuh"
#include "backends/cuda/attention/fp8_cache.cuh"
#include "backends/cuda/attention/head_transform.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace foveal::cuda {
namespace {

constexpr int kPatches = 8;   // For each warp, in a page's keys and again in its values.
constexpr int kPadWords = 4;  // They put the rows of a matrix in different banks.

template <class Element, int kHeadWidth, bool kFp8Cache>
struct Shape {
  using T = Element;
  using Chunk = std::conditional_t<kFp8Cache, uint2, uint4>;  // As the cache holds it.
  using Operand = std::conditional_t<kFp8Cache, __half, T>;   // One instruction converts FP8 to it.

  static constexpr bool kFp8 = kFp8Cache;
  static constexpr int kWidth = kHeadWidth;
  static constexpr int kWarps = kWidth / kPatchChannels;
  static constexpr int kKeyColumns =
      kWarps < kPatches ? kWarps : kPatches;              // A warp's, in patches.
  static constexpr int kKeyParts = kWarps / kKeyColumns;  // Warps that share each key.
  static constexpr int kKeyGroups = kWarps / kKeyParts;
  static constexpr int kWarpKeys = kBlockTokens / kKeyGroups;
  static constexpr int kRows = decode_rows(kWidth);
  static constexpr int kHalves = kRows / 8;
  static constexpr int kTileChunks = kBlockTokens * kWidth / kChunkChannels;

  struct Shared {
    /// Within a patch, word i of chunk c lies at 4i + c: the order in which lanes hold the keys.
    alignas(16) uint32_t queries[kRows][kWidth / 2 + kPadWords];
    alignas(16) uint32_t weights[kRows][kBlockTokens / 2 + kPadWords];
    alignas(16) float tops[kRows][kKeyGroups];
    Chunk new_token[2][kWidth / kChunkChannels];  // Its key and value.
    RowMerger<kWidth> merger;
    /// Kept here to spare registers: reloading a spill would queue behind a GEMM's weight reads.
    DecodeWork work;
  };
};

__device__ __forceinline__ int lane() { return threadIdx.x % kWarpSize; }
__device__ __forceinline__ int warp() { return threadIdx.x / kWarpSize; }

/// Which of a page's runs of kWarpKeys keys the warp scores, and its first column of their patches.
template <class S>
__device__ __forceinline__ int key_group() {
  return warp() / S::kKeyParts;
}
template <class S>
__device__ __forceinline__ int first_key_column() {
  return warp() % S::kKeyParts * S::kKeyColumns;
}

__device__ __forceinline__ void load_once(uint4& to, const uint4* from, CachePolicy policy) {
  asm volatile("ld.global.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
               : "=r"(to.x), "=r"(to.y), "=r"(to.z), "=r"(to.w)
               : "l"(from), "l"(policy.bits));
}

__device__ __forceinline__ void load_once(uint2& to, const uint2* from, CachePolicy policy) {
  asm volatile("ld.global.L1::no_allocate.L2::cache_hint.v2.u32 {%0, %1}, [%2], %3;"
               : "=r"(to.x), "=r"(to.y)
               : "l"(from), "l"(policy.bits));
}

/// Transposes an 8 x 8 matrix of which each lane holds two columns of row lane / 4.
__device__ __forceinline__ uint32_t transposed(uint32_t pair) {
  asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

/// A warp's patches of one page's keys or values. Once they are arranged, a lane has chunk lane % 4
/// of token lane / 4 in each.
template <class S, HeadKind kKind>
class Patches {
 public:
  /// Starts loading. Tokens that are not visible, or not yet in the cache, are zeros.
  __device__ __forceinline__ void load(const typename S::Chunk* page, int first_token,
                                       const DecodeWork& work) {
    const auto* from = page + (kKeys ? 0 : S::kTileChunks) + lane();
    const int own_first = first_token + (S::kFp8 ? lane() / 4 : lane() % 8) - work.visible.first;
    const unsigned cached = work.cached_end - work.visible.first;
    const CachePolicy policy = CachePolicy::read_once();
#pragma unroll
    for (int i = 0; i < kPatches; ++i) {
      chunks_[i] = {};
      if (static_cast<unsigned>(own_first + first_of(i)) < cached) {
        load_once(chunks_[i], from + patch(i) * kWarpSize, policy);
      }
    }
  }

  /// Neighbouring lanes load neighbouring bytes. This gives each the chunk that it multiplies.
  __device__ __forceinline__ void arrange() {
    if constexpr (!S::kFp8) {
      const int from = lane() % 4 * 8 + lane() / 4;
#pragma unroll
      for (uint4& c : chunks_) {
        c = {__shfl_sync(kAllLanes, c.x, from), __shfl_sync(kAllLanes, c.y, from),
             __shfl_sync(kAllLanes, c.z, from), __shfl_sync(kAllLanes, c.w, from)};
      }
    }
  }

  __device__ __forceinline__ void put_new_token(const typename S::Shared& shared, int slot) {
#pragma unroll
    for (int i = 0; i < kPatches; ++i) {
      const int chunk =
          (kKeys ? first_key_column<S>() + i % S::kKeyColumns : warp()) * 4 + lane() % 4;
      if (first_of(i) + lane() / 4 == slot) chunks_[i] = shared.new_token[kKeys ? 0 : 1][chunk];
    }
  }

  __device__ __forceinline__ uint4 operator[](int i) const {
    if constexpr (S::kFp8) {
      return dequantize_chunk<__half>(chunks_[i]);
    } else {
      return chunks_[i];
    }
  }

 private:
  static constexpr bool kKeys = kKind == HeadKind::kKey;

  static __device__ int patch(int i) {
    return kKeys ? warp() * kPatches + i : i * S::kWarps + warp();
  }
  static __device__ int first_of(int i) {  // The patch's first token.
    return kKeys ? key_group<S>() * S::kWarpKeys + i / S::kKeyColumns * 8 : i * 8;
  }

  typename S::Chunk chunks_[kPatches];
};

/// Finds the block's pages, which it numbers from zero and opens in order.
template <class S>
class PageWalk {
 public:
  __device__ PageWalk(const DecodeParams& p, const DecodeWork& work) : p_(p), work_(work) {}

  __device__ int first_token(int page) const { return entry(page) * kBlockTokens; }

  __device__ __forceinline__ void open(int page) {
    if (page % kWarpSize != 0) return;
    ids_ = p_.sequences.pages[work_.table_start + entry(min(page + lane(), work_.pages - 1))];
  }

  /// The head's keys in the page opened last. Its values follow them.
  __device__ __forceinline__ typename S::Chunk* keys(int page) const {
    return keys_in(__shfl_sync(kAllLanes, ids_, page % kWarpSize));
  }

  /// Fetches into L2 the first page of the block that starts when this one ends. DRAM would idle
  /// while that block finds its work.
  __device__ __forceinline__ void prefetch_successor() const {
    if (warp() != 0 || work_.successor < 0) return;
    const int index = context_of(p_, work_.successor) - 1;
    const int first = window_start(p_.rule, index) / kBlockTokens;
    const PageId id = p_.sequences.pages[table_of(p_, work_.successor) + first];
    prefetch_tokens(keys_in(id), index - first * kBlockTokens);
  }

 private:
  __device__ int entry(int page) const { return work_.first_page + page * p_.cluster; }

  __device__ __forceinline__ typename S::Chunk* keys_in(PageId id) const {
    return reinterpret_cast<typename S::Chunk*>(p_.cache.base + id * p_.cache.page_stride) +
           work_.kv_head * 2 * S::kTileChunks;
  }

  __device__ __forceinline__ static void prefetch_tokens(const typename S::Chunk* keys,
                                                         int tokens) {
    constexpr int kTokenBytes = S::kTileChunks * sizeof *keys / kBlockTokens;
    if (lane() > 0 || tokens <= 0) return;
    const int bytes = min(round_up(tokens, 8), kBlockTokens) * kTokenBytes;
    prefetch_bulk(keys, bytes, CachePolicy::normal());
    prefetch_bulk(keys + S::kTileChunks, bytes, CachePolicy::normal());
  }

  const DecodeParams& p_;
  const DecodeWork& work_;
  PageId ids_ = 0;  // One in each lane.
};

/// Waits for the inputs, and puts the block's queries and the new key and value in shared memory.
/// Whatever `prepare` does is done before the wait.
template <class S, class Prepare>
__device__ __forceinline__ void take_new_token(const DecodeParams& p, const DecodeWork& work,
                                               typename S::Shared& shared, Prepare prepare) {
  using T = typename S::T;
  constexpr int kLanes = lanes_per_head(S::kWidth);
  const int chunk = threadIdx.x % kLanes;
  // Each set of kLanes threads takes one head in a pass: the key, the value or a query.
  const int set = threadIdx.x / kLanes;
  constexpr int kPassQueries = S::kWidth / kLanes - 2;
  constexpr int kPasses = ceil_div(S::kRows, kPassQueries);
  const HeadKind kind = set == 0 ? HeadKind::kKey : set == 1 ? HeadKind::kValue : HeadKind::kQuery;
  const ChunkReader reader(p.tokens, p.heads, kind, work.sequence, chunk);
  HeadTransform<T, S::kWidth> transform(p.tokens, p.heads, kind, work.sequence, chunk);
  transform.settle();
  prepare();

  wait_for_inputs();
  uint4 read[kPasses];
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    if (pass > 0 && pass * kPassQueries >= work.rows) break;
    const int row = min(pass * kPassQueries + set - 2, work.rows - 1);
    const int head = kind == HeadKind::kQuery ? work.first_head + row : work.kv_head;
    read[pass] = p.tokens.qkv.aligned ? reader.load(head) : reader.gather(head);
  }
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    if (pass > 0 && pass * kPassQueries >= work.rows) break;
    const int row = pass * kPassQueries + set - 2;
    const uint4 rotated = transform.apply(read[pass], p.tokens.normalized);
    if (kind == HeadKind::kQuery && row < work.rows) {
      const uint32_t words[] = {rotated.x, rotated.y, rotated.z, rotated.w};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        shared.queries[row][chunk / 4 * 16 + 4 * i + chunk % 4] =
            repack<T, typename S::Operand>(words[i]);
      }
    } else if (kind != HeadKind::kQuery && pass == 0) {
      const uint4 stored =
          kind == HeadKind::kKey || p.tokens.value_norm.present ? rotated : read[pass];
      if constexpr (S::kFp8) {
        shared.new_token[set][chunk] = quantize_chunk<T>(
            stored, kind == HeadKind::kKey ? p.cache.key_factor : p.cache.value_factor);
      } else {
        shared.new_token[set][chunk] = stored;
      }
    }
  }
  __syncthreads();
}

template <class S>
__device__ __forceinline__ void cache_new_token(const typename S::Shared& shared,
                                                typename S::Chunk* page, int slot) {
  constexpr int kChunks = S::kWidth / kChunkChannels;
  if (threadIdx.x >= 2 * kChunks) return;
  const int tile = threadIdx.x / kChunks;
  const int chunk = threadIdx.x % kChunks;
  const int offset = (S::kFp8 ? fp8_offset : tile_offset)(S::kWidth, slot, chunk);
  page[tile * S::kTileChunks + offset / sizeof *page] = shared.new_token[tile][chunk];
}

/// The softmax of the block's rows, and one warp's channels of their sums.
template <class S>
class RowSums {
 public:
  using Operand = typename S::Operand;
  using Scores = float[S::kWarpKeys / 2];

  __device__ RowSums(const DecodeWork& work, typename S::Shared& shared)
      : shared_(shared), matrix_row_(min(lane() % 16, work.rows - 1)) {}

  __device__ __forceinline__ void score(const Patches<S, HeadKind::kKey>& keys,
                                        Scores& scores) const {
    const uint32_t queries =
        shared_address(&shared_.queries[matrix_row_][lane() / 16 * 4]) + first_key_column<S>() * 64;
    Scores chains[2] = {};  // Two MMA dependency chains, each half as long as one.
#pragma unroll
    for (int column = 0; column < S::kKeyColumns; ++column) {
      uint32_t query[2][4];
      load_matrices(query[0], queries + column * 64);
      load_matrices(query[1], queries + column * 64 + 32);
#pragma unroll
      for (int group = 0; group < S::kWarpKeys / 8; ++group) {
        const uint4 key = keys[group * S::kKeyColumns + column];
        mma<Operand>(&chains[0][4 * group], query[0], key.x, key.y);
        mma<Operand>(&chains[1][4 * group], query[1], key.z, key.w);
      }
    }
#pragma unroll
    for (int i = 0; i < S::kWarpKeys / 2; ++i) scores[i] = chains[0][i] + chains[1][i];
    if constexpr (S::kKeyParts > 1) {
      static_assert(S::kKeyParts == 2 && S::kHalves == 1 && S::kWarpKeys == 8);
      // The barriers in `weigh` keep the next page's scores from overwriting these.
      __shared__ float2 partial[S::kWidth];
      partial[threadIdx.x] = {scores[0], scores[1]};
      __syncthreads();
      const float2 other = partial[threadIdx.x ^ kWarpSize];
      scores[0] += other.x;
      scores[1] += other.y;
    }
  }

  /// The whole block calls it, and leaves the page's weights in shared memory.
  __device__ __forceinline__ void weigh(const Scores& scores, float log2_scale) {
    const bool writes = first_key_column<S>() == 0;
#pragma unroll
    for (int half = 0; half < S::kHalves; ++half) {
      float top = -INFINITY;
#pragma unroll
      for (int i = 2 * half; i < S::kWarpKeys / 2; i += 4) {
        top = fmaxf(top, fmaxf(scores[i], scores[i + 1]));
      }
      top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 1));
      top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 2));
      if (writes && lane() % 4 == 0) shared_.tops[row(half)][key_group<S>()] = top * log2_scale;
    }
    __syncthreads();
#pragma unroll
    for (int half = 0; half < S::kHalves; ++half) {
      float reference = references_[half];
#pragma unroll
      for (const float top : shared_.tops[row(half)]) reference = fmaxf(reference, top);
      uint32_t* weights =
          &shared_.weights[row(half)][key_group<S>() * S::kWarpKeys / 2 + lane() % 4];
#pragma unroll
      for (int i = 2 * half; i < S::kWarpKeys / 2; i += 4) {
        if (!writes) break;
        weights[column_of(i) / 2] =
            pack<Operand>(fast_exp2(fmaf(scores[i], log2_scale, -reference)),
                          fast_exp2(fmaf(scores[i + 1], log2_scale, -reference)));
      }
      const float decay = fast_exp2(references_[half] - reference);
      references_[half] = reference;
#pragma unroll
      for (float (&sums)[4] : sums_) {
        sums[2 * half] *= decay;
        sums[2 * half + 1] *= decay;
      }
    }
    __syncthreads();
  }

  __device__ __forceinline__ void add(const Patches<S, HeadKind::kValue>& values) {
    const uint32_t weights = shared_address(&shared_.weights[matrix_row_][lane() / 16 * 4]);
    const uint32_t ones = pack<Operand>(1, 1);
#pragma unroll
    for (int group = 0; group < kPatches; group += 2) {
      uint32_t weight[4];
      load_matrices(weight, weights + group * 16);
      const uint4 low = values[group];
      const uint4 high = values[group + 1];
      mma<Operand>(sums_[0], weight, transposed(low.x), transposed(high.x));
      mma<Operand>(sums_[1], weight, transposed(low.y), transposed(high.y));
      mma<Operand>(sums_[2], weight, transposed(low.z), transposed(high.z));
      mma<Operand>(sums_[3], weight, transposed(low.w), transposed(high.w));
      mma<Operand>(sums_[4], weight, ones, ones);
    }
  }

  __device__ __forceinline__ void send(const DecodeParams& p, const DecodeWork& work) const {
#pragma unroll
    for (int half = 0; half < S::kHalves; ++half) {
      if (row(half) >= work.rows) break;
      const int x = 2 * half;
      const float4 quads[] = {{sums_[0][x], sums_[0][x + 1], sums_[1][x], sums_[1][x + 1]},
                              {sums_[2][x], sums_[2][x + 1], sums_[3][x], sums_[3][x + 1]}};
      shared_.merger.send(p, work, row(half), 4 * warp() + lane() % 4,
                          {references_[half], sums_[4][x]}, quads);
    }
  }

 private:
  static __device__ int row(int half) { return 8 * half + lane() / 4; }

  typename S::Shared& shared_;
  int matrix_row_;  // Rows past the end repeat the last one.
  float references_[2] = {-INFINITY, -INFINITY};
  float sums_[5][4] = {};  // For each word of the lane's chunk, and then of the weights alone.
};

template <class S>
__device__ __forceinline__ void attend(const DecodeParams& p, const DecodeWork& work,
                                       typename S::Shared& shared) {
  PageWalk<S> walk(p, work);
  Patches<S, HeadKind::kKey> keys;
  Patches<S, HeadKind::kValue> values;
  // Safe before the wait: earlier steps wrote these, and this step's upload waited for them. Only a
  // draft, or a layer that shares a cache, sees keys of its own step there.
  walk.open(0);
  if (p.row_sequences != nullptr || p.heads.shares_cache()) wait_for_inputs();
  keys.load(walk.keys(0), walk.first_token(0), work);
  values.load(walk.keys(0), walk.first_token(0), work);
  take_new_token<S>(p, work, shared, [&] {
    keys.arrange();
    values.arrange();
  });

  // Where a page lacks the new token. It is past the page's end if that is not the page, or if the
  // token is already in the cache.
  const auto new_slot_in = [&](int page) {
    return p.heads.shares_cache() ? kBlockTokens : work.visible.last - walk.first_token(page);
  };
  RowSums<S> sums(work, shared);
#pragma unroll 1
  for (int page = 0; page < work.pages; ++page) {
    const int new_slot = new_slot_in(page);
    if (page > 0) keys.arrange();
    if (new_slot < kBlockTokens) keys.put_new_token(shared, new_slot);
    typename RowSums<S>::Scores scores;
    sums.score(keys, scores);
    const bool more = page + 1 < work.pages;
    if (more) {
      walk.open(page + 1);
      keys.load(walk.keys(page + 1), walk.first_token(page + 1), work);
    } else {
      walk.prefetch_successor();
    }

    cap_scores(scores, p.rule);
    mask_scores(scores, walk.first_token(page) + key_group<S>() * S::kWarpKeys, work.visible,
                work.visible, work.visible);
    sums.weigh(scores, p.rule.log2_scale);

    if (page > 0) values.arrange();
    if (new_slot < kBlockTokens) values.put_new_token(shared, new_slot);
    sums.add(values);
    if (more) values.load(walk.keys(page + 1), walk.first_token(page + 1), work);
  }
  sums.send(p, work);
  const int new_slot = new_slot_in(work.pages - 1);
  if (new_slot < kBlockTokens && p.row_sequences == nullptr) {
    cache_new_token<S>(shared, walk.keys(work.pages - 1), new_slot);
  }
}

template <class S>
__global__ void __launch_bounds__(S::kWidth, 512 / S::kWidth)
    decode(const __grid_constant__ DecodeParams p) {
  __shared__ typename S::Shared shared;
  let_next_start();
  DecodeWork found;
  // A block without work exits at once. The others wait for inputs, so the launch cannot end early.
  if (!find_work(p, S::kRows, found)) return;
  if (threadIdx.x == 0) shared.work = found;
  __syncthreads();
  const DecodeWork& work = shared.work;
  shared.merger.open(p, work);
  if (work.pages > 0) {
    attend<S>(p, work, shared);
  } else {
    wait_for_inputs();
  }
  shared.merger.template finish<typename S::T>(p, work);
}

}  // namespace

AttentionKernel<DecodeParams> decode_kernel(DType dtype, int width, bool fp8) {
  return choose_paged_instance(dtype, width, [&]<class T, int kWidth>(Instance<T, kWidth>) {
    return AttentionKernel<DecodeParams>{
        fp8 ? decode<Shape<T, kWidth, true>> : decode<Shape<T, kWidth, false>>, kWidth};
  });
}

}  // namespace foveal::cuda
