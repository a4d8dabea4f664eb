// A task multiplies a block of rows by a run of panels over the whole depth, into its own sums, and
// then applies the epilogue. With few rows, the weights stream straight through the kernel. With
// many, pieces of both sides are first copied as float32 into buffers that stay in the caches.
// AMX takes every row count, so that a row's bits are the same in any batch.

#include "backends/cpu/projection.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/amx.h"
#include "base/error.h"

namespace foveal::cpu {
namespace {

constexpr int kStreamedRows = 32;  // Up to here, float32 copies cost more than they save.
constexpr int kStreamedQuantizedRows = 8;
constexpr int kStreamedPanels = 4;
constexpr int kBlockRows = Projection::kGroupRows;
constexpr int kBlockPanels = 8;
constexpr int kWidestBlockPanels = 32;
constexpr int kBlockDepth = 256;

/// Rows of sums lie further apart by this, or they would share a few sets of the cache.
constexpr int kSumsGap = kPanel;

using PackedLayout = PackedWeight::Layout;

/// Prefetching weights speeds a Xeon up by a fifth, and slows an EPYC by a tenth, whose own
/// prefetcher it disturbs.
int weight_prefetch_bytes() {
#ifdef __x86_64__
  if (__builtin_cpu_is("amd")) return 0;
#endif
  return 1024;
}

struct Block {
  int rows;
  int panels;  // Even, to keep gates with their partners.
};

/// An AMX task splits each of its inputs anew, which a wide block pays for more easily.
Block choose_amx_block(int rows, int panels, int threads) {
  constexpr int kStrip = 2 * amx::kTileRows;
  Block block{round_up(ceil_div(rows, ceil_div(rows, kBlockRows)), kStrip), kWidestBlockPanels};
  while (ceil_div(rows, block.rows) * ceil_div(panels, block.panels) < 2 * threads) {
    if (block.rows > 2 * kStrip && 2 * block.rows >= block.panels * kPanel) {
      block.rows = round_up(block.rows / 2, kStrip);
    } else if (block.panels > 2) {
      block.panels /= 2;
    } else {
      break;
    }
  }
  return block;
}

/// The largest block that leaves every thread enough tasks.
Block choose_block(int rows, int panels, int threads, PackedLayout layout) {
  if (layout == PackedLayout::kNibbles && rows <= kStreamedQuantizedRows &&
      panels >= kStreamedPanels * threads) {
    const int tasks = threads * ceil_div(panels, kWidestBlockPanels * threads);
    return {rows, round_up(ceil_div(panels, tasks), kStreamedPanels)};
  }
  if (layout == PackedLayout::kPairs && rows > amx::kTileRows)
    return choose_amx_block(rows, panels, threads);
  if (rows <= kStreamedRows)
    return {rows, panels >= kStreamedPanels * threads ? kStreamedPanels : 2};
  Block block{ceil_div(rows, ceil_div(rows, kBlockRows)), kBlockPanels};
  while (ceil_div(rows, block.rows) * ceil_div(panels, block.panels) < 4 * threads) {
    if (block.rows > 2 * kStreamedRows && block.rows >= block.panels * kPanel) {
      block.rows = ceil_div(block.rows, 2);
    } else if (block.panels > 2) {
      block.panels /= 2;
    } else {
      break;
    }
  }
  return block;
}

}  // namespace

struct Projection::Workspace {
  amx::Scratch terms;
  float inputs[kBlockRows * kBlockDepth];  // For the second-level cache.
  float weights[kBlockDepth * kPanel];     // For the first.
  float sums[kBlockRows * (kWidestBlockPanels * kPanel + kSumsGap)];
};

Projection::Projection(Context& context, std::span<const Weight> matrices, const Linear::Spec& spec)
    : context_(context),
      weight_(context, matrices, spec.gated),
      activation_(spec.activation),
      gated_(spec.gated) {
  FOVEAL_CHECK(spec.bias.empty() || spec.bias.size() == matrices.front().rows());
  bias_ = weight_.in_panel_order(spec.bias.to_floats(context.model_type()));
  context.reserve_thread_scratch(sizeof(Workspace));
}

void Projection::run(Matrix in, Matrix out) const {
  FOVEAL_CHECK(in.cols == weight_.depth() && out.cols == weight_.outputs() && in.rows == out.rows);
  if (in.rows == 0) return;
  const Block block =
      choose_block(in.rows, weight_.panels(), context_.pool().threads(), weight_.layout());
  const int across = ceil_div(weight_.panels(), block.panels);
  context_.pool().run(ceil_div(in.rows, block.rows) * across, [&](int task, int thread) {
    const int first_row = task / across * block.rows;
    const Group group{0, first_row, std::min(block.rows, in.rows - first_row)};
    run_task({group, task % across * block.panels, block.panels}, in, out, thread);
  });
}

void Projection::run(std::span<const Group> groups, Matrix in, Matrix out) const {
  const int count = static_cast<int>(groups.size());
  int panels = kBlockPanels;
  while (panels > 2 && count * ceil_div(weight_.panels(), panels) < 4 * context_.pool().threads()) {
    panels /= 2;
  }
  const int across = ceil_div(weight_.panels(), panels);
  context_.pool().run(count * across, [&](int task, int thread) {
    run_task({groups[task / across], task % across * panels, panels}, in, out, thread);
  });
}

void Projection::run_task(const Task& task, Matrix in, Matrix out, int thread) const {
  Workspace& workspace = *context_.thread_scratch<Workspace>(thread);
  const bool quantized = weight_.format().quantized();
  const auto element_bytes = static_cast<int64_t>(quantized ? 1 : size_of(context_.model_type()));
  const Matmul matmul{.left = row_of(in, task.group.first_row),
                      .left_stride = in.stride,
                      .right = weight_.at(task.group.matrix, task.first_panel),
                      .right_type = context_.model_type(),
                      .panel_stride = weight_.panel_bytes() / element_bytes,
                      .sums = workspace.sums,
                      .sums_stride = task.panels * kPanel + kSumsGap,
                      .rows = task.group.rows,
                      .panels = std::min(task.panels, weight_.panels() - task.first_panel),
                      .depth = weight_.depth(),
                      .prefetch_bytes = weight_prefetch_bytes()};
  const PackedLayout layout = weight_.layout();
  if (layout == PackedLayout::kPairs) {
    amx::multiply(matmul, workspace.terms);
  } else if (matmul.rows > (quantized ? kStreamedQuantizedRows : kStreamedRows)) {
    multiply_in_pieces(task, matmul, workspace);
  } else if (layout == PackedLayout::kNibbles) {
    context_.kernels().multiply_nibbles(matmul,
                                        weight_.nibbles_at(task.group.matrix, task.first_panel));
  } else if (layout == PackedLayout::kFp8) {
    multiply_codes(task, matmul);
  } else {
    context_.kernels().multiply(matmul);
  }
  finish(task, matmul, out.row_range(task.group.first_row, matmul.rows));
}

void Projection::multiply_codes(const Task& task, const Matmul& whole) const {
  Matmul block = whole;
  for (int step = 0; step < whole.depth; step += kScaleBlock) {
    block.depth = std::min(kScaleBlock, whole.depth - step);
    block.left = whole.left + step;
    block.right = weight_.at(task.group.matrix, task.first_panel, step);
    block.scales = weight_.scales_at(task.group.matrix, task.first_panel, step);
    block.accumulate = step > 0;
    context_.kernels().multiply(block);
  }
}

void Projection::multiply_in_pieces(const Task& task, const Matmul& whole,
                                    Workspace& workspace) const {
  const Kernels& kernels = context_.kernels();
  const int piece_depth = kBlockDepth / kernels.tile_panels;
  Matmul piece{.left = workspace.inputs,
               .left_stride = piece_depth,
               .right = workspace.weights,
               .panel_stride = piece_depth * kPanel,
               .sums_stride = whole.sums_stride,
               .rows = whole.rows};
  for (int step = 0; step < whole.depth; step += piece_depth) {
    piece.depth = std::min(piece_depth, whole.depth - step);
    piece.accumulate = step > 0;
    for (int row = 0; row < whole.rows; ++row) {
      std::memcpy(workspace.inputs + row * piece.left_stride,
                  whole.left + row * whole.left_stride + step, piece.depth * sizeof(float));
    }
    for (int panel = 0; panel < whole.panels; panel += kernels.tile_panels) {
      piece.panels = std::min(kernels.tile_panels, whole.panels - panel);
      piece.sums = whole.sums + panel * kPanel;
      for (int i = 0; i < piece.panels; ++i) {
        widen(task.group.matrix, task.first_panel + panel + i, step, piece.depth,
              workspace.weights + i * piece.panel_stride);
      }
      kernels.multiply(piece);
    }
  }
}

void Projection::widen(int matrix, int panel, int first_step, int steps, float* to) const {
  const Kernels& kernels = context_.kernels();
  if (weight_.layout() == PackedLayout::kNibbles) {
    kernels.dequantize_nibbles(weight_.nibbles_at(matrix, panel), first_step, steps, to);
    return;
  }
  if (weight_.layout() == PackedLayout::kValues) {
    kernels.widen(weight_.at(matrix, panel, first_step), context_.model_type(), to, steps * kPanel);
    return;
  }
  // A piece is whole blocks of scales, or lies within one.
  for (int done = 0; done < steps; done += kScaleBlock) {
    const int step = first_step + done;
    kernels.dequantize(weight_.at(matrix, panel, step), *weight_.scales_at(matrix, panel, step),
                       to + done * kPanel, std::min(kScaleBlock, steps - done) * kPanel);
  }
}

void Projection::finish(const Task& task, const Matmul& matmul, Matrix out) const {
  const int first_panel = task.first_panel;
  const int outputs_per_panel = gated_ ? kPanel / 2 : kPanel;
  const int first = first_panel * outputs_per_panel;
  const int count = std::min(matmul.panels * outputs_per_panel, out.cols - first);
  for (int row = 0; row < matmul.rows; ++row) {
    context_.kernels().finish({.sums = matmul.sums + row * matmul.sums_stride,
                               .factors = weight_.row_scales_at(task.group.matrix, first_panel),
                               .bias = &bias_[first_panel * kPanel],
                               .activation = activation_,
                               .gated = gated_,
                               .out = row_of(out, row) + first,
                               .count = count});
  }
}

}  // namespace foveal::cpu
