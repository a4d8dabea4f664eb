// Memory-bound GEMM with 4-bit weights, by mma.sync. Chosen for a few tokens on sm_90, and on other
// GPUs for all that is not worth dequantizing first (choose_four_bit.cc).
//
// A thread block multiplies a few strips (layout.h) by one row tile. Each strip has `splits` warps,
// which take its blocks in turn and add their sums in order at the end. The last warps fill a ring
// in shared memory: with weights at once, while the kernels before this one still run, and with
// tokens when those are done. A stage has a run of blocks of each strip, then one padded row for
// each token.

#include <algorithm>

#include "backends/cuda/gemm/four_bit/common.cuh"
#include "backends/cuda/gemm/grouped.cuh"
#include "base/error.h"

namespace foveal::cuda {
namespace {

constexpr int kMaxTokenWarps = 4;
constexpr int kBlockInputBytes = kBlockInputs * 2;

struct Params : GroupedGemm {
  FourBitTiling tiling;
  int stage_blocks;  // Of each strip.
  int run_bytes;     // The same in bytes.
  int token_bytes;   // From one token to the next. The padding puts eight in different banks.
  int stage_bytes;
  int stages;
  int token_warps;  // Without TMA they copy the weights too.
  bool packed;      // Whether the input holds packs.
  bool use_tma;     // For the weights, by one more warp.
  bool one_token;   // Whether there is only one, which TMA copies too.

  __device__ int multipliers() const { return tiling.strips * tiling.splits; }
  __device__ int first_strip() const { return blockIdx.x * tiling.strips; }
  __device__ int tokens_at() const { return tiling.strips * run_bytes; }
  __device__ int blocks_from(int block) const {
    return min(stage_blocks, weights.four_bit.strip_blocks - block);
  }
};

struct Shared {
  RingBarriers barriers;
  int rows[kMaxFourBitSkinnyRows];
  const char* inputs[kMaxFourBitSkinnyRows];
};

/// What the warps that fill the ring do. Each runs one of the public methods.
class Copier {
 public:
  __device__ Copier(const Params& p, Shared& shared, const RowTile& tile, uint32_t ring)
      : p_(p),
        shared_(shared),
        stack_(p.weights.four_bit),
        weights_(stack_.strips + (int64_t{tile.group} * stack_.weight_strips + p.first_strip()) *
                                     stack_.strip_bytes()),
        strips_(min(p.tiling.strips, strips_of(p) - p.first_strip())),
        tokens_(tile.count),
        ring_(ring) {}

  /// A lane copies a strip.
  __device__ void weights_by_tma() const {
    const CachePolicy policy = CachePolicy::read_once();
    const int block_bytes = stack_.block_bytes();
    const char* from = weights_ + lane_id() * stack_.strip_bytes();
    const uint32_t place = lane_id() * p_.run_bytes;
    for_each_stage([&](uint32_t stage, Mbarrier& filled, int first, int blocks) {
      announce(filled, strips_ * blocks * block_bytes);
      if (lane_id() >= strips_) return;
      copy_bulk(stage + place, from + first * block_bytes, blocks * block_bytes, policy, filled);
    });
  }

  __device__ void token_by_tma() const {
    const CachePolicy policy = CachePolicy::normal();
    const char* from = shared_.inputs[0];
    wait_for_inputs();
    for_each_stage([&](uint32_t stage, Mbarrier& filled, int first, int blocks) {
      announce(filled, blocks * kBlockInputBytes);
      if (lane_id() != 0) return;
      copy_bulk(stage + p_.tokens_at(), from + first * kBlockInputBytes, blocks * kBlockInputBytes,
                policy, filled);
    });
  }

  /// TMA is much slower at several tokens.
  __device__ void tokens_without_tma(int thread) const {
    wait_for_inputs();
    for_each_stage([&](uint32_t stage, Mbarrier& filled, int first, int blocks) {
      copy_tokens(thread, stage + p_.tokens_at(), first, blocks);
      filled.arrive_after_copies();
    });
    finish_copies();
  }

  /// For kMaxTokenWarps warps.
  __device__ void all_without_tma(int thread) const {
    const int ahead = p_.stages * p_.stage_blocks;
#pragma unroll 1
    for (int i = 0; i < p_.stages; ++i) {
      const int first = i * p_.stage_blocks;
      copy_weights(thread, ring_ + i * p_.stage_bytes, first, p_.blocks_from(first));
    }
    wait_for_inputs();
    for_each_stage([&](uint32_t stage, Mbarrier& filled, int first, int blocks) {
      if (first >= ahead) copy_weights(thread, stage, first, blocks);
      if (p_.packed) {
        copy_tokens(thread, stage + p_.tokens_at(), first, blocks);
        return filled.arrive_after_copies();
      }
      copy_unaligned_tokens(thread, stage + p_.tokens_at(), first, blocks);
      finish_copies();
      filled.arrive();
    });
    finish_copies();
  }

 private:
  static constexpr int kThreads = kMaxTokenWarps * kWarpSize;

  /// Calls `fill` for each run of blocks, once its stage is free.
  template <class Fill>
  __device__ void for_each_stage(Fill fill) const {
    RingPlace at;
#pragma unroll 1
    for (int first = 0; first < stack_.strip_blocks; first += p_.stage_blocks) {
      if (first >= p_.stages * p_.stage_blocks)
        shared_.barriers.emptied[at.stage].wait(at.parity ^ 1);
      fill(ring_ + at.stage * p_.stage_bytes, shared_.barriers.filled[at.stage], first,
           p_.blocks_from(first));
      __syncwarp();
      at.advance(p_.stages);
    }
  }

  /// Arrives for the warp, whose TMA copies will bring `bytes`.
  __device__ static void announce(Mbarrier& filled, int bytes) {
    if (lane_id() != 0) return;
    filled.expect(bytes);
    filled.arrive();
  }

  __device__ void copy_weights(int thread, uint32_t to, int first, int blocks) const {
    const int bytes = blocks * stack_.block_bytes();
    const int64_t stride = stack_.strip_bytes();
#pragma unroll 1
    for (int i = thread * 16; i < bytes; i += kThreads * 16) {
      const char* from = weights_ + first * stack_.block_bytes() + i;
#pragma unroll 4
      for (int strip = 0; strip < strips_; ++strip) {
        copy_16_bytes(to + strip * p_.run_bytes + i, from + strip * stride);
      }
    }
  }

  /// Half a warp copies one block of one token at a time. Inputs past a row's end become zeros.
  __device__ void copy_tokens(int thread, uint32_t to, int first, int blocks) const {
    constexpr int kPieces = kBlockInputBytes / 16;
    const int halves = 2 * p_.token_warps;
    const int shift = 32 - __clz(min(tokens_, halves) - 1);  // 2^shift tokens go side by side.
    const int start = first * kBlockInputBytes;
    const int left = p_.in.cols * 2 - start;
#pragma unroll 1
    for (int token = thread / kPieces & (1 << shift) - 1; token < tokens_; token += 1 << shift) {
      const char* from = shared_.inputs[token] + start;
      const uint32_t row = to + token * p_.token_bytes;
#pragma unroll 1
      for (int i = (thread / kPieces >> shift) * kBlockInputBytes + thread % kPieces * 16;
           i < blocks * kBlockInputBytes; i += (halves >> shift) * kBlockInputBytes) {
        copy_async(row + i, from + (i < left ? i : 0), i < left);
      }
    }
  }

  __device__ void copy_unaligned_tokens(int thread, uint32_t to, int first, int blocks) const {
#pragma unroll 1
    for (int token = 0; token < tokens_; ++token) {
      const auto* from = reinterpret_cast<const uint16_t*>(shared_.inputs[token]);
      auto* row = static_cast<uint16_t*>(__cvta_shared_to_generic(to + token * p_.token_bytes));
#pragma unroll 1
      for (int i = thread; i < blocks * kBlockInputs; i += kThreads) {
        const int col = first * kBlockInputs + i;
        row[i] = col < p_.in.cols ? from[col] : 0;
      }
    }
  }

  const Params& p_;
  Shared& shared_;
  const FourBitStack& stack_;
  const char* weights_;
  int strips_;
  int tokens_;
  uint32_t ring_;
};

/// sums += a block × the tokens at `address` plus each of `token_offsets`.
template <class Format, int kFragments>
__device__ __forceinline__ void add_block(const Format& format, const char* block, uint32_t address,
                                          const int (&token_offsets)[kFragments],
                                          float (&sums)[kFragments][4]) {
  const typename Format::Half halves[] = {format.load(block, 0), format.load(block, 1)};
#pragma unroll
  for (int step = 0; step < 2 * kHalfSteps; step += 2) {
    uint32_t weights[2][4];
    Format::dequantize(halves[step / kHalfSteps], step % kHalfSteps, weights[0]);
    Format::dequantize(halves[step / kHalfSteps], step % kHalfSteps + 1, weights[1]);
#pragma unroll
    for (int i = 0; i < kFragments; ++i) {
      uint32_t tokens[4];
      load_matrices(tokens, address + token_offsets[i] + step * kStepInputs * 2);
      mma<typename Format::T>(sums[i], weights[0], tokens[0], tokens[1]);
      mma<typename Format::T>(sums[i], weights[1], tokens[2], tokens[3]);
    }
  }
}

/// Strips past the weight's end hold garbage, whose sums are never written.
template <class Format, int kFragments>
__device__ void multiply(const Params& p, Shared& shared, const RowTile& tile, char* ring,
                         int warp) {
  const FourBitStack& stack = p.weights.four_bit;
  const int splits = p.tiling.splits;
  const int strip = warp % p.tiling.strips;
  const int split = warp / p.tiling.strips;
  const PairEpilogue<typename Format::T> epilogue(p, tile.group, p.first_strip() + strip);
  int token_offsets[kFragments];
#pragma unroll
  for (int i = 0; i < kFragments; ++i) {
    const int token = min(i * kFragmentTokens + lane_id() % kFragmentTokens, tile.count - 1);
    token_offsets[i] = p.tokens_at() + token * p.token_bytes + lane_id() / kFragmentTokens * 16;
  }

  float sums[kFragments][4] = {};
  const auto add_blocks = [&](const Format& format) {
    RingPlace at;
#pragma unroll 1
    for (int first = 0; first < stack.strip_blocks; first += p.stage_blocks, at.advance(p.stages)) {
      const char* stage = ring + at.stage * p.stage_bytes;
      const int blocks = p.blocks_from(first);
      shared.barriers.filled[at.stage].wait(at.parity);
#pragma unroll 1
      for (int block = split; block < blocks; block += splits) {
        add_block(format, stage + strip * p.run_bytes + block * stack.block_bytes(),
                  shared_address(stage) + block * kBlockInputBytes, token_offsets, sums);
      }
      __syncwarp();
      if (lane_id() == 0) shared.barriers.emptied[at.stage].arrive();
    }
  };
  // Instructions bound the narrowest tile, and a known single group takes a tenth fewer.
  if (kFragments == 1 && !Format::kNvfp4 && stack.block_groups == 1) {
    add_blocks(Format({.block_groups = 1}));
  } else {
    add_blocks(Format(stack));
  }

  // The ring is reused for the sums, as [strip][fragment][split][lane].
  float4* partials =
      reinterpret_cast<float4*>(ring) + strip * kFragments * splits * kWarpSize + lane_id();
  sync_multipliers(p.multipliers());
#pragma unroll
  for (int i = 0; i < kFragments; ++i) {
    partials[(i * splits + split) * kWarpSize] = {sums[i][0], sums[i][1], sums[i][2], sums[i][3]};
  }
  sync_multipliers(p.multipliers());
#pragma unroll 1
  for (int i = split; i * kFragmentTokens < tile.count; i += splits) {
    float4 total{};
#pragma unroll 4
    for (int term = 0; term < splits; ++term)
      total = total + partials[(i * splits + term) * kWarpSize];
    epilogue.write(p, total, reinterpret_cast<const int2*>(shared.rows)[i * 4 + lane_id() % 4]);
  }
}

template <class Format, int kTileRows>
__global__ void __maxnreg__(kTileRows == 8   ? 48
                            : kTileRows < 64 ? 96
                                             : 128)
    four_bit_skinny_kernel(const __grid_constant__ Params p) {
  extern __shared__ __align__(128) char memory[];
  __shared__ Shared all_shared;
  char* ring = kept(memory);
  Shared& shared = *kept(&all_shared);
  const RowTile tile = claim_tile(p, kTileRows);
  if (tile.count == 0) return wait_for_inputs();
  if (threadIdx.x < p.stages) {
    shared.barriers.filled[threadIdx.x].start(p.use_tma +
                                              (p.one_token ? 1 : p.token_warps * kWarpSize));
    shared.barriers.emptied[threadIdx.x].start(p.multipliers());
  }
  if (threadIdx.x < kTileRows) {
    const int row = row_in_tile(p, tile, threadIdx.x);
    shared.rows[threadIdx.x] = row;
    shared.inputs[threadIdx.x] =
        static_cast<const char*>(p.in.data) + max(row, 0) / p.fan_out * p.in.stride * 2;
  }
  __syncthreads();

  // The shuffle tells the compiler that a warp's lanes agree.
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);
  if (warp < p.multipliers()) {
    multiply<Format, kTileRows / kFragmentTokens>(p, shared, tile, ring, warp);
    return;
  }
  const Copier copier(p, shared, tile, shared_address(ring));
  const int index = warp - p.multipliers();
  if (kTileRows > kFragmentTokens || !p.use_tma)
    return copier.all_without_tma(index * kWarpSize + lane_id());
  if (index == p.token_warps) return copier.weights_by_tma();
  p.one_token ? copier.token_by_tma() : copier.tokens_without_tma(index * kWarpSize + lane_id());
}

auto kernel_for(DType dtype, const FourBitStack& stack, int tile_rows) {
  return with_format(dtype, stack, [&]<class Format>(std::type_identity<Format>) {
    if (tile_rows == 8) return four_bit_skinny_kernel<Format, 8>;
    if (tile_rows == 16) return four_bit_skinny_kernel<Format, 16>;
    if (tile_rows == 32) return four_bit_skinny_kernel<Format, 32>;
    return four_bit_skinny_kernel<Format, 64>;
  });
}

int most_bytes(const Context& context) {
  return static_cast<int>(context.properties().sharedMemPerBlockOptin -
                          round_up<size_t>(sizeof(Shared), 128));
}

}  // namespace

void prepare_four_bit_skinny(Context& context, const FourBitStack& stack) {
  for (int tile_rows = 8; tile_rows <= kMaxFourBitSkinnyRows; tile_rows *= 2) {
    context.prepare(kernel_for(context.dtype(), stack, tile_rows), most_bytes(context));
  }
}

void run_four_bit_skinny(const Context& context, const GroupedGemm& gemm,
                         const FourBitTiling& tiling) {
  const FourBitStack& stack = gemm.weights.four_bit;
  const int warps = tiling.strips * tiling.splits;
  const int tokens = std::min(tiling.tile_rows, gemm.in.rows);
  Params p{gemm, tiling};
  p.packed = holds_packs(gemm.in);
  p.use_tma = context.hopper() && p.packed && tiling.tile_rows == kFragmentTokens;
  p.one_token = p.use_tma && tokens == 1 && gemm.in.cols % kBlockInputs == 0;
  p.token_warps = p.one_token ? 1 : p.use_tma && gemm.grouping.tiles ? 2 : kMaxTokenWarps;
  p.stage_blocks = std::min(tiling.splits * tiling.depth, stack.strip_blocks);
  p.run_bytes = p.stage_blocks * stack.block_bytes();
  p.token_bytes = p.stage_blocks * kBlockInputBytes + 16;
  p.stage_bytes = round_up(tiling.strips * p.run_bytes + tokens * p.token_bytes, 128);
  p.stages = std::min({std::min(tiling.ring_bytes, most_bytes(context)) / p.stage_bytes,
                       ceil_div(stack.strip_blocks, p.stage_blocks), kMaxRingStages});
  FOVEAL_CHECK(p.stages > 0 && warps <= most_skinny_warps(tiling.tile_rows));
  const int sums_bytes = warps * tiling.tile_rows / kFragmentTokens * kFragmentBytes;
  context.launch(
      kernel_for(gemm.in.dtype, stack, tiling.tile_rows),
      {.grid = dim3(ceil_div(strips_of(gemm), tiling.strips), gemm.tile_count(tiling.tile_rows)),
       .block = dim3((warps + p.token_warps + p.use_tma) * kWarpSize),
       .shared_bytes = static_cast<size_t>(
           std::max({p.stages * p.stage_bytes, sums_bytes, tiling.least_bytes}))},
      p);
}

}  // namespace foveal::cuda
