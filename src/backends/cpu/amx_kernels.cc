// AMX multiplies only bfloat16, so each activation is split into terms that add up to it: its
// nearest bfloat16, the nearest to what is left, and so on. Three terms are exact. Two leave at
// most 2^-17 of it, which a deep GEMM's float32 sums may lose many times over, so there it takes
// two.
//
// Four tiles hold the sums of 32 rows by two panels, two hold terms, and two hold weights. The
// depth goes by in pieces: a strip of 32 rows is split into the first-level cache, and runs against
// all the panels, which the strip before left in the second.

#include "backends/cpu/amx.h"

#include "base/error.h"

#ifdef __x86_64__

#include <cpuid.h>
#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "base/types.h"

#define FOVEAL_AMX __attribute__((target("amx-tile,amx-bf16,avx512f,avx512bw,avx512dq,avx512bf16")))

namespace foveal::cpu::amx {
namespace {

constexpr int kLineBytes = 64;  // Also those of a row of any tile.
constexpr int kTileValues = kTileRows * kTileDepth;
constexpr int kStripRows = 2 * kTileRows;
constexpr int kFewestStepsForTwoTerms = 512;

/// The operand of ldtilecfg: all eight tiles are as large as they can be.
struct alignas(kLineBytes) TileShapes {
  uint8_t palette = 1;
  uint8_t reserved[15] = {};
  uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
  uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
};

constexpr TileShapes kTileShapes;

/// GCC's tile intrinsics do not tell it which memory they read or write.
void order_memory() { std::atomic_signal_fence(std::memory_order_seq_cst); }

FOVEAL_AMX __m512 widened(__m256i values) {
  return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(values), 16));
}

/// Writes [tiles of depth][terms][2][kTileRows][kTileDepth]. Rows past `rows` keep what they held,
/// which reaches only sums that nobody reads.
FOVEAL_AMX void split(const float* left, int64_t stride, int rows, int depth, int terms,
                      uint16_t* to) {
  for (int row = 0; row < rows; ++row, left += stride) {
    uint16_t* next = to + row * kTileDepth;
    for (int step = 0; step < depth; step += kTileDepth) {
      const auto present =
          static_cast<uint32_t>((uint64_t{1} << std::min(kTileDepth, depth - step)) - 1);
      __m512 low = _mm512_maskz_loadu_ps(static_cast<__mmask16>(present), left + step);
      __m512 high = _mm512_maskz_loadu_ps(static_cast<__mmask16>(present >> 16), left + step + 16);
      for (int term = 1;; ++term) {
        const auto nearest = reinterpret_cast<__m512i>(_mm512_cvtne2ps_pbh(high, low));
        _mm512_store_si512(next, nearest);
        next += 2 * kTileValues;
        if (term == terms) break;
        low = _mm512_sub_ps(low, widened(_mm512_castsi512_si256(nearest)));
        high = _mm512_sub_ps(high, widened(_mm512_extracti64x4_epi64(nearest, 1)));
      }
    }
  }
}

/// One strip of rows against one or two panels, over a piece of the depth.
struct TileJob {
  const uint16_t* terms;
  int term_count;
  const uint16_t* right;
  int64_t panel_stride;
  int tiles;  // Of depth.
  float* sums;
  int64_t sums_stride;
  bool accumulate;
  /// With each tile of weights, it prefetches `prefetch_lines` of the tile this far on.
  int64_t prefetch_bytes;
  int prefetch_lines;
};

template <bool kTall, bool kWide>
FOVEAL_AMX void multiply_tiles(const TileJob job) {
  const int64_t sums_bytes = job.sums_stride * static_cast<int64_t>(sizeof(float));
  float* lower_sums = job.sums + kTileRows * job.sums_stride;
  if (job.accumulate) {
    _tile_loadd(0, job.sums, sums_bytes);
    if constexpr (kWide) _tile_loadd(1, job.sums + kPanel, sums_bytes);
    if constexpr (kTall) _tile_loadd(2, lower_sums, sums_bytes);
    if constexpr (kTall && kWide) _tile_loadd(3, lower_sums + kPanel, sums_bytes);
  } else {
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
  }
  const uint16_t* terms = job.terms;
  const uint16_t* right = job.right;
  for (int tile = 0; tile < job.tiles; ++tile, right += kTileValues) {
    _tile_stream_loadd(6, right, kLineBytes);
    if constexpr (kWide) _tile_stream_loadd(7, right + job.panel_stride, kLineBytes);
    for (int term = 0; term < job.term_count; ++term, terms += 2 * kTileValues) {
      _tile_loadd(4, terms, kLineBytes);
      _tile_dpbf16ps(0, 4, 6);
      if constexpr (kWide) _tile_dpbf16ps(1, 4, 7);
      if constexpr (kTall) _tile_loadd(5, terms + kTileValues, kLineBytes);
      if constexpr (kTall) _tile_dpbf16ps(2, 5, 6);
      if constexpr (kTall && kWide) _tile_dpbf16ps(3, 5, 7);
    }
    const char* ahead = reinterpret_cast<const char*>(right) + job.prefetch_bytes;
    for (int line = 0; line < job.prefetch_lines; ++line, ahead += kLineBytes) {
      __builtin_prefetch(ahead, 0, 2);
      if constexpr (kWide) __builtin_prefetch(ahead + job.panel_stride * sizeof *right, 0, 2);
    }
  }
  _tile_stored(0, job.sums, sums_bytes);
  if constexpr (kWide) _tile_stored(1, job.sums + kPanel, sums_bytes);
  if constexpr (kTall) _tile_stored(2, lower_sums, sums_bytes);
  if constexpr (kTall && kWide) _tile_stored(3, lower_sums + kPanel, sums_bytes);
}

FOVEAL_AMX void multiply_on_tiles(const Matmul& matmul, Scratch& scratch) {
  constexpr int64_t kPieceBytes = int64_t{Scratch::kDepth} * kPanel * sizeof(uint16_t);
  const int terms = matmul.depth >= kFewestStepsForTwoTerms ? 2 : Scratch::kMostTerms;
  const int strips = ceil_div(matmul.rows, kStripRows);
  // The strips share the work of prefetching the next piece's weights.
  const int share = ceil_div(kTileRows, strips);
  _tile_loadconfig(&kTileShapes);
  for (int step = 0; step < matmul.depth; step += Scratch::kDepth) {
    const int depth = std::min(Scratch::kDepth, matmul.depth - step);
    for (int strip = 0; strip < strips; ++strip) {
      const int row = strip * kStripRows;
      const int rows = std::min(kStripRows, matmul.rows - row);
      split(matmul.left + row * matmul.left_stride + step, matmul.left_stride, rows, depth, terms,
            scratch.terms);
      order_memory();
      for (int panel = 0; panel < matmul.panels; panel += 2) {
        const bool tall = rows > kTileRows;
        const auto run = panel + 1 < matmul.panels
                             ? (tall ? multiply_tiles<true, true> : multiply_tiles<false, true>)
                             : (tall ? multiply_tiles<true, false> : multiply_tiles<false, false>);
        const bool last = step + depth == matmul.depth;
        run({.terms = scratch.terms,
             .term_count = terms,
             .right = static_cast<const uint16_t*>(matmul.right) + panel * matmul.panel_stride +
                      step * kPanel,
             .panel_stride = matmul.panel_stride,
             .tiles = ceil_div(depth, kTileDepth),
             .sums = matmul.sums + row * matmul.sums_stride + panel * kPanel,
             .sums_stride = matmul.sums_stride,
             .accumulate = step > 0,
             .prefetch_bytes = kPieceBytes + strip * share * kLineBytes,
             .prefetch_lines = last ? 0 : std::min(share, kTileRows - strip * share)});
      }
      order_memory();
    }
  }
  _tile_release();
}

bool request_tiles() {
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int kTileData = 18;               // XFEATURE_XTILEDATA
  constexpr unsigned kBfloat16AndTiles = 1u << 22 | 1u << 24;
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 &&
         (edx & kBfloat16AndTiles) == kBfloat16AndTiles && __builtin_cpu_supports("avx512bf16") &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

}  // namespace

bool is_usable() {
  static const bool usable = request_tiles();
  return usable;
}

void multiply(const Matmul& matmul, Scratch& scratch) {
  FOVEAL_CHECK(!matmul.accumulate && matmul.right_type == DType::kBFloat16);
  multiply_on_tiles(matmul, scratch);
}

}  // namespace foveal::cpu::amx

#else

namespace foveal::cpu::amx {

bool is_usable() { return false; }

void multiply(const Matmul& /*matmul*/, Scratch& /*scratch*/) { FOVEAL_CHECK(is_usable()); }

}  // namespace foveal::cpu::amx

#endif
