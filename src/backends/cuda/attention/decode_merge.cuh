#pragma once

// Merges the partial results of the decode kernel's blocks, always in the same order.
//
// Row r belongs to the block whose rank in the cluster is r modulo its size, and every block sends
// its sums for that row straight to that block's shared memory. Only a sequence of several splits
// then goes through global memory: the last of its splits to finish merges them.

#include "backends/cuda/attention/decode_work.cuh"
#include "backends/cuda/attention/epilogue.cuh"
#include "backends/cuda/gemm/rounded_rows.cuh"

namespace foveal::cuda {

/// Four channels of one row, over some of its keys, before the division by the sum of weights.
struct PartialQuad {
  float2 totals = {-INFINITY, 0};  // The reference and the sum.
  float4 values = {};

  __device__ void add(const PartialQuad& part) {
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
__device__ __forceinline__ PartialQuad merge_quads(int count, Load load) {
  PartialQuad merged;
#pragma unroll 1
  for (int first = 0; first < count; first += kBatch) {
    PartialQuad parts[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      parts[i] = load(min(first + i, count - 1));
      if (first + i >= count) parts[i].totals.x = -INFINITY;
    }
    PartialQuad next{.totals = {merged.totals.x, 0}};
#pragma unroll
    for (const PartialQuad& part : parts) next.totals.x = fmaxf(next.totals.x, part.totals.x);
    next.add(merged);
#pragma unroll
    for (const PartialQuad& part : parts) next.add(part);
    merged = next;
  }
  return merged;
}

/// Lies in shared memory. Every thread of a block of kWidth calls `open` and `finish`.
template <int kWidth>
class RowMerger {
 public:
  /// Returns once the whole cluster can receive.
  __device__ __forceinline__ void open(const DecodeParams& p, const DecodeWork& work) {
#if __CUDA_ARCH__ >= 900
    if (p.cluster == 1) return;
    if (threadIdx.x == 0) {
      received_.start(1);
      received_.expect(work.busy_ranks * own_rows(p, work) * (sizeof values_[0] + sizeof(float2)));
      received_.arrive();
      asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    __syncthreads();
    asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::
                     : "memory");
#endif
  }

  /// Hands over one chunk of one of the block's rows.
  __device__ __forceinline__ void send(const DecodeParams& p, const DecodeWork& work, int row,
                                       int chunk, float2 totals, const float4 (&quads)[2]) {
    const int owner = row & (p.cluster - 1);
    const int slot = per_rank(p, row - owner) * p.cluster + work.rank;
    if (p.cluster == 1) {
      values_[slot][2 * chunk] = quads[0];
      values_[slot][2 * chunk + 1] = quads[1];
      if (chunk == 0) totals_[slot] = totals;
      return;
    }
#if __CUDA_ARCH__ >= 900
    const auto remote = [&](const void* own) {
      uint32_t address;
      asm("mapa.shared::cluster.u32 %0, %1, %2;"
          : "=r"(address)
          : "r"(shared_address(own)), "r"(owner));
      return address;
    };
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      asm volatile(
          "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, "
          "[%5];" ::"r"(remote(&values_[slot][2 * chunk + i])),
          "f"(quads[i].x), "f"(quads[i].y), "f"(quads[i].z), "f"(quads[i].w),
          "r"(remote(&received_))
          : "memory");
    }
    if (chunk != 0) return;
    asm volatile(
        "st.async.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%1, %2}, [%3];" ::"r"(
            remote(&totals_[slot])),
        "f"(totals.x), "f"(totals.y), "r"(remote(&received_))
        : "memory");
#endif
  }

  /// Writes the output of the rows that this block owns. Of several splits, only the last does.
  template <class T>
  __device__ __forceinline__ void finish(const DecodeParams& p, const DecodeWork& work) {
    const int items = own_rows(p, work) * kQuads;
    if (items == 0) return;
    p.cluster == 1 ? __syncthreads() : received_.wait(0);

    auto* split_values = reinterpret_cast<float4*>(p.split_values);
    auto* split_totals = reinterpret_cast<float2*>(p.split_totals);
    const auto head_of = [&](int item) {
      return work.first_head + item / kQuads * p.cluster + work.rank;
    };
    const int quad = threadIdx.x % kQuads;
#pragma unroll 1
    for (int item = threadIdx.x; item < items; item += kWidth) {
      const PartialQuad split = merge_quads<kDecodeCluster>(work.busy_ranks, [&](int rank) {
        const int slot = item / kQuads * p.cluster + rank;
        return PartialQuad{totals_[slot], values_[slot][quad]};
      });
      if (work.splits == 1) {
        store<T>(p, work, head_of(item), split);
      } else {
        const int at = blockIdx.y * p.heads.query + head_of(item);
        split_values[at * kQuads + quad] = split.values;
        if (quad == 0) split_totals[at] = split.totals;
      }
    }
    if (work.splits == 1 || !arrives_last(p, work)) return;

#pragma unroll 1
    for (int item = threadIdx.x; item < items; item += kWidth) {
      store<T>(p, work, head_of(item), merge_quads<kMergeBatch>(work.splits, [&](int split) {
                 const int at = (work.first_split + split) * p.heads.query + head_of(item);
                 return PartialQuad{__ldcg(split_totals + at),
                                    __ldcg(split_values + at * kQuads + quad)};
               }));
    }
  }

 private:
  static constexpr int kQuads = kWidth / 4;
  static_assert(decode_rows(kWidth) % kDecodeCluster == 0);

  static __device__ int own_rows(const DecodeParams& p, const DecodeWork& work) {
    return per_rank(p, work.rows - work.rank);
  }

  template <class T>
  static __device__ __forceinline__ void store(const DecodeParams& p, const DecodeWork& work,
                                               int head, const PartialQuad& whole) {
    const float scale = __fdividef(p.cache.value_scale, whole.totals.y);
    uint32_t words[] = {pack<T>(whole.values.x * scale, whole.values.y * scale),
                        pack<T>(whole.values.z * scale, whole.values.w * scale)};
    const auto& [gates, rounded] = p.epilogue;
    const int channel = threadIdx.x % kQuads * 4;
    const int col = head * p.heads.size + channel;
    if (gates.data != nullptr && channel < p.heads.size) {
      const uint2 own =
          *reinterpret_cast<const uint2*>(gates.data + work.sequence * gates.stride + col);
      words[0] = gated<T>(words[0], own.x);
      words[1] = gated<T>(words[1], own.y);
    }
    const uint2 quad[] = {{words[0], words[1]}};
    store_channels(p.out, p.heads.size,
                   p.out.data + work.sequence * p.out.stride + head * p.heads.size, channel, quad);
    if constexpr (kWidth % kScaleBlock == 0) {
      if (rounded.values != nullptr)
        write_rounded<4>(rounded, work.sequence, col, Unpacked<T>{words});
    }
  }

  /// Whether this block is the last of its sequence and rows to get here. It then sees what the
  /// others wrote, and the counter is back at zero.
  static __device__ __forceinline__ bool arrives_last(const DecodeParams& p,
                                                      const DecodeWork& work) {
    __syncthreads();
    const unsigned last = work.splits - 1;
    unsigned before = 0;
    if (threadIdx.x == 0) {
      asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                   : "=r"(before)
                   : "l"(p.arrivals + work.sequence * gridDim.x + blockIdx.x), "r"(last)
                   : "memory");
    }
    return __syncthreads_or(before == last);
  }

  float4 values_[decode_rows(kWidth)][kQuads];  // By own row, and then by sender.
  float2 totals_[decode_rows(kWidth)];
  Mbarrier received_;
};

}  // namespace foveal::cuda
