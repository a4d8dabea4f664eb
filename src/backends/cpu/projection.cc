// A task multiplies a block of rows by a run of panels over the whole depth, into its own sums, and
// then applies the epilogue. With few rows, the weights stream straight through the kernel. With
// many, pieces of both sides are first copied as float32 into buffers that stay in the caches.

#include "backends/cpu/projection.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace foveal::cpu {
namespace {

constexpr int kStreamedRows = 32;  // Up to here, float32 copies cost more than they save.
constexpr int kStreamedFp8Rows = 8;
constexpr int kStreamedPanels = 4;
constexpr int kBlockRows = Projection::kGroupRows;
constexpr int kBlockPanels = 8;
constexpr int kBlockDepth = 256;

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

/// The largest block that leaves every thread enough tasks.
Block choose_block(int rows, int panels, int threads) {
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
  float sums[kBlockRows * kBlockPanels * kPanel];
  float inputs[kBlockRows * kBlockDepth];  // For the second-level cache.
  float weights[kBlockDepth * kPanel];     // For the first.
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
  const Block block = choose_block(in.rows, weight_.panels(), context_.pool().threads());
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
  const Matmul matmul{.left = row_of(in, task.group.first_row),
                      .left_stride = in.stride,
                      .right = weight_.at(task.group.matrix, task.first_panel),
                      .right_type = context_.model_type(),
                      .panel_stride = weight_.depth() * kPanel,
                      .sums = workspace.sums,
                      .sums_stride = task.panels * kPanel,
                      .rows = task.group.rows,
                      .panels = std::min(task.panels, weight_.panels() - task.first_panel),
                      .depth = weight_.depth(),
                      .prefetch_bytes = weight_prefetch_bytes()};
  if (matmul.rows > (weight_.is_fp8() ? kStreamedFp8Rows : kStreamedRows)) {
    multiply_in_pieces(task, matmul, workspace);
  } else if (weight_.is_fp8()) {
    multiply_codes(task, matmul);
  } else {
    context_.kernels().multiply(matmul);
  }
  finish(matmul, task.first_panel, out.row_range(task.group.first_row, matmul.rows));
}

void Projection::multiply_codes(const Task& task, const Matmul& whole) const {
  Matmul block = whole;
  block.depth = kScaleBlock;
  for (int step = 0; step < whole.depth; step += kScaleBlock) {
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
  if (!weight_.is_fp8()) {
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

void Projection::finish(const Matmul& matmul, int first_panel, Matrix out) const {
  const int outputs_per_panel = gated_ ? kPanel / 2 : kPanel;
  const int first = first_panel * outputs_per_panel;
  const int count = std::min(matmul.panels * outputs_per_panel, out.cols - first);
  for (int row = 0; row < matmul.rows; ++row) {
    context_.kernels().finish({.sums = matmul.sums + row * matmul.sums_stride,
                               .bias = &bias_[first_panel * kPanel],
                               .activation = activation_,
                               .gated = gated_,
                               .out = row_of(out, row) + first,
                               .count = count});
  }
}

}  // namespace foveal::cpu
