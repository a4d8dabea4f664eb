// A task takes a block of rows by a run of panels through the whole depth, into its own sums, and
// then finishes them. With few rows, the weights stream straight through the kernel. With many,
// pieces of both sides are first copied as float32 to where the caches will keep them.

#include <algorithm>
#include <cstring>
#include <optional>

#include "backends/cpu/ops.h"
#include "backends/cpu/packed_weight.h"
#include "base/error.h"

namespace foveal::cpu {
namespace {

constexpr int kStreamedRows = 32;  // Up to here, widening the weights costs more than it saves.
constexpr int kStreamedPanels = 4;
constexpr int kPrefetchBytes = 1024;
constexpr int kBlockRows = 256;
constexpr int kBlockPanels = 8;
constexpr int kBlockDepth = 256;

struct Workspace {
  float sums[kBlockRows * kBlockPanels * kPanel];
  float inputs[kBlockRows * kBlockDepth];  // For the second-level cache.
  float weights[kBlockDepth * kPanel];     // For the first.
};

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

class CpuLinear final : public Linear {
 public:
  CpuLinear(Context& context, const Spec& spec)
      : context_(context),
        weight_(context, spec.weight, spec.gated),
        activation_(spec.activation),
        gated_(spec.gated) {
    FOVEAL_CHECK(spec.bias.empty() || spec.bias.size() == spec.weight.rows());
    bias_ = weight_.in_panel_order(spec.bias.to_floats(context.model_type()));
    context.reserve_thread_scratch(sizeof(Workspace));
  }

  const PackedWeight& weight() const { return weight_; }

  void run(Matrix in, Matrix out) const override {
    FOVEAL_CHECK(in.cols == weight_.depth() && out.cols == weight_.outputs() &&
                 in.rows == out.rows);
    if (in.rows == 0) return;
    const Block block = choose_block(in.rows, weight_.panels(), context_.pool().threads());
    const int across = ceil_div(weight_.panels(), block.panels);
    context_.pool().run(ceil_div(in.rows, block.rows) * across, [&](int task, int thread) {
      Workspace& workspace = *context_.thread_scratch<Workspace>(thread);
      const int first_row = task / across * block.rows;
      const int first_panel = task % across * block.panels;
      const Product product{.left = row_of(in, first_row),
                            .left_stride = in.stride,
                            .right = weight_.at(first_panel),
                            .right_type = context_.model_type(),
                            .panel_stride = weight_.depth() * kPanel,
                            .sums = workspace.sums,
                            .sums_stride = block.panels * kPanel,
                            .rows = std::min(block.rows, in.rows - first_row),
                            .panels = std::min(block.panels, weight_.panels() - first_panel),
                            .depth = weight_.depth(),
                            .prefetch_bytes = kPrefetchBytes};
      if (product.rows <= kStreamedRows) {
        context_.kernels().multiply(product);
      } else {
        multiply_in_pieces(product, first_panel, workspace);
      }
      finish(product, first_panel, out.row_range(first_row, product.rows));
    });
  }

 private:
  void multiply_in_pieces(const Product& whole, int first_panel, Workspace& workspace) const {
    const Kernels& kernels = context_.kernels();
    const int piece_depth = kBlockDepth / kernels.tile_panels;
    Product piece{.left = workspace.inputs,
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
          kernels.widen(weight_.at(first_panel + panel + i, step), whole.right_type,
                        workspace.weights + i * piece.panel_stride, piece.depth * kPanel);
        }
        kernels.multiply(piece);
      }
    }
  }

  void finish(const Product& product, int first_panel, Matrix out) const {
    const int outputs_per_panel = gated_ ? kPanel / 2 : kPanel;
    const int first = first_panel * outputs_per_panel;
    const int count = std::min(product.panels * outputs_per_panel, out.cols - first);
    for (int row = 0; row < product.rows; ++row) {
      context_.kernels().finish({.sums = product.sums + row * product.sums_stride,
                                 .bias = &bias_[first_panel * kPanel],
                                 .activation = activation_,
                                 .gated = gated_,
                                 .out = row_of(out, row) + first,
                                 .count = count});
    }
  }

  Context& context_;
  PackedWeight weight_;
  std::vector<float> bias_;
  Activation activation_;
  bool gated_;
};

class CpuEmbedding final : public Embedding {
 public:
  CpuEmbedding(Context& context, const Spec& spec)
      : context_(context),
        table_(spec.tied != nullptr ? dynamic_cast<const CpuLinear&>(*spec.tied).weight()
                                    : own_table_.emplace(context, spec.table, false)),
        first_id_(spec.first_id),
        scale_(spec.scale) {}

  void run(const TokenId* ids, const TokenId* latest, Matrix out) const override {
    FOVEAL_CHECK(out.cols == table_.depth());
    context_.for_each_row(out.rows, out.cols, [&](int row) {
      const int entry = (ids[row] < 0 ? latest[-1 - ids[row]] : ids[row]) - first_id_;
      float* to = row_of(out, row);
      if (entry < 0 || entry >= table_.outputs()) {
        std::fill_n(to, out.cols, 0.0f);
        return;
      }
      table_.read_row(entry, to);
      context_.kernels().scale(scale_, to, to, out.cols);
    });
  }

 private:
  Context& context_;
  std::optional<PackedWeight> own_table_;
  const PackedWeight& table_;
  TokenId first_id_;
  float scale_;
};

}  // namespace

std::unique_ptr<Linear> make_linear(Context& context, const Linear::Spec& spec) {
  return std::make_unique<CpuLinear>(context, spec);
}

std::unique_ptr<Embedding> make_embedding(Context& context, const Embedding::Spec& spec) {
  return std::make_unique<CpuEmbedding>(context, spec);
}

}  // namespace foveal::cpu
