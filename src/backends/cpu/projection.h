#pragma once

#include <span>
#include <vector>

#include "backends/cpu/context.h"
#include "backends/cpu/packed_weight.h"

namespace foveal::cpu {

/// The arithmetic of a Linear, for any one of several matrices of one shape.
class Projection {
 public:
  /// Consecutive rows, at most kGroupRows, that all go through one matrix.
  struct Group {
    int matrix;
    int first_row;
    int rows;
  };

  static constexpr int kGroupRows = 256;

  /// `matrices` stand in for the weight of `spec`.
  Projection(Context& context, std::span<const Weight> matrices, const Linear::Spec& spec);

  const PackedWeight& weight() const { return weight_; }

  /// Every row, through the first matrix.
  void run(Matrix in, Matrix out) const;

  /// All the groups, in one job of the pool.
  void run(std::span<const Group> groups, Matrix in, Matrix out) const;

 private:
  struct Workspace;

  struct Task {
    Group group;
    int first_panel;
    int panels;  // At most; even, to keep gates with their partners.
  };

  void run_task(const Task& task, Matrix in, Matrix out, int thread) const;
  void multiply_codes(const Task& task, const Matmul& whole) const;
  void multiply_in_pieces(const Task& task, const Matmul& whole, Workspace& workspace) const;
  void widen(int matrix, int panel, int first_step, int steps, float* to) const;
  void finish(const Task& task, const Matmul& matmul, Matrix out) const;

  Context& context_;
  PackedWeight weight_;
  std::vector<float> bias_;
  Activation activation_;
  bool gated_;
};

}  // namespace foveal::cpu
