// Each token has a slot for each of its experts. The slots are sorted by expert, so that one job
// runs every gate and up matmul and another every down matmul. A token then sums its slots in the
// order of their weights, and its bits depend on no other token.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <utility>

#include "backends/cpu/ops.h"
#include "backends/cpu/projection.h"
#include "base/error.h"

namespace foveal::cpu {
namespace {

constexpr int kMixedRows = 1024;  // Tokens taken at a time, which bounds the scratch memory.

struct ExpertSlot {
  int expert;
  float weight;
  int sorted_row;
};

/// The router, above the gate of any shared expert.
Projection make_router(Context& context, const Experts::Spec& spec) {
  std::vector<Weight> parts = {spec.router};
  if (!spec.shared_gate.empty()) parts.push_back(spec.shared_gate);
  const Weight router = Weight::stacked(parts);
  return {context, {&router, 1}, {}};
}

/// One matrix of each expert, the shared one last.
std::vector<Weight> expert_matrices(const Experts::Spec& spec, Weight Experts::Expert::* matrix) {
  std::vector<Weight> matrices;
  matrices.reserve(spec.routed.size() + 1);
  for (const Experts::Expert& expert : spec.routed) matrices.push_back(expert.*matrix);
  if (!spec.shared_gate.empty()) matrices.push_back(spec.shared.*matrix);
  return matrices;
}

class CpuExperts final : public Experts {
 public:
  CpuExperts(Context& context, const Spec& spec)
      : context_(context),
        router_(make_router(context, spec)),
        gate_and_up_(context, expert_matrices(spec, &Expert::gate_and_up),
                     {.activation = spec.activation, .gated = true}),
        down_(context, expert_matrices(spec, &Expert::down), {}),
        routed_(static_cast<int>(spec.routed.size())),
        experts_(router_.weight().outputs()),
        active_(spec.active),
        slots_per_token_(active_ + experts_ - routed_),
        max_rows_(spec.max_rows),
        renormalize_(spec.renormalize),
        router_scale_(spec.router_scale),
        expert_scales_(spec.expert_scales.to_floats(context.model_type())) {
    expert_scales_.resize(routed_, 1);
    FOVEAL_CHECK(gate_and_up_.weight().depth() == channels() && down_.weight().depth() == width() &&
                 down_.weight().outputs() == channels());
    const size_t rows = std::min(max_rows_, kMixedRows);
    slots_.resize(rows * slots_per_token_);
    next_rows_.resize(experts_);
    groups_.reserve(experts_ + slots_.size() / Projection::kGroupRows);
    context.reserve_scratch(sizeof(float) *
                            (slots_.size() * (channels() + width()) + rows * experts_));
  }

  void route_and_run(Matrix routed_by, Matrix in, Matrix out) const override {
    FOVEAL_CHECK(in.rows <= max_rows_ && in.rows == out.rows && out.cols == channels());
    for (int first = 0; first < in.rows; first += kMixedRows) {
      const int rows = std::min(kMixedRows, in.rows - first);
      mix(routed_by.row_range(first, rows), in.row_range(first, rows), out.row_range(first, rows));
    }
  }

 private:
  int channels() const { return router_.weight().depth(); }
  int width() const { return gate_and_up_.weight().outputs(); }
  std::span<ExpertSlot> slots_of(int row) const {
    return std::span(slots_).subspan(row * slots_per_token_, slots_per_token_);
  }

  void mix(Matrix routed_by, Matrix in, Matrix out) const {
    std::byte* scratch = context_.scratch();
    const auto take = [&](int rows, int cols) {
      const Matrix matrix{.data = scratch, .rows = rows, .cols = cols, .stride = cols};
      scratch = matrix.at(rows);
      return matrix;
    };
    const int slots = in.rows * slots_per_token_;
    const Matrix sorted = take(slots, channels());  // The experts' inputs, and then their outputs.
    const Matrix inner = take(slots, width());
    const Matrix logits = take(in.rows, experts_);

    router_.run(routed_by, logits);
    context_.for_each_row(in.rows, experts_ * active_,
                          [&](int row) { route(row_of(logits, row), slots_of(row)); });
    sort_by_expert(std::span(slots_).first(slots));
    context_.for_each_row(in.rows, slots_per_token_ * channels(), [&](int row) {
      for (const ExpertSlot& slot : slots_of(row)) {
        std::memcpy(row_of(sorted, slot.sorted_row), row_of(in, row), in.cols * sizeof(float));
      }
    });
    gate_and_up_.run(groups_, sorted, inner);
    down_.run(groups_, inner, sorted);
    context_.for_each_row(in.rows, slots_per_token_ * channels(), [&](int row) {
      std::fill_n(row_of(out, row), out.cols, 0.0f);
      for (const ExpertSlot& slot : slots_of(row)) {
        context_.kernels().add_scaled(slot.weight, row_of(sorted, slot.sorted_row),
                                      row_of(out, row), out.cols);
      }
    });
  }

  /// Chooses the experts of one token and their weights. It overwrites the logits.
  void route(float* logits, std::span<ExpertSlot> slots) const {
    if (experts_ > routed_) slots.back() = {routed_, 1 / (1 + std::exp(-logits[routed_]))};
    const std::span<ExpertSlot> chosen = slots.first(active_);
    const Kernels& kernels = context_.kernels();
    const auto [largest, finite] = kernels.summarize(logits, routed_);
    if (!finite) {
      std::ranges::fill(chosen, ExpertSlot{0, NAN});
      return;
    }
    const auto odds = [&](float logit) { return std::exp(router_scale_ * (logit - largest)); };
    double total = 0;
    for (ExpertSlot& slot : chosen) {
      float* best = std::max_element(logits, logits + routed_);
      slot = {static_cast<int>(best - logits), odds(std::exchange(*best, -INFINITY))};
      total += slot.weight;
    }
    for (int i = 0; !renormalize_ && i < routed_; ++i) total += odds(logits[i]);
    for (ExpertSlot& slot : chosen) slot.weight = slot.weight / total * expert_scales_[slot.expert];
  }

  /// Gives each slot its row, and lists the groups of rows that share an expert.
  void sort_by_expert(std::span<ExpertSlot> slots) const {
    std::ranges::fill(next_rows_, 0);
    for (const ExpertSlot& slot : slots) ++next_rows_[slot.expert];
    groups_.clear();
    for (int expert = 0, first = 0; expert < experts_; ++expert) {
      const int rows = std::exchange(next_rows_[expert], first);
      for (int done = 0; done < rows; done += Projection::kGroupRows) {
        groups_.push_back({expert, first + done, std::min(Projection::kGroupRows, rows - done)});
      }
      first += rows;
    }
    for (ExpertSlot& slot : slots) slot.sorted_row = next_rows_[slot.expert]++;
    // The longest tasks start first, so that the threads end together.
    std::ranges::sort(groups_, std::greater(), &Projection::Group::rows);
  }

  Context& context_;
  Projection router_;
  Projection gate_and_up_;
  Projection down_;
  int routed_;
  int experts_;  // With any shared one.
  int active_;
  int slots_per_token_;
  int max_rows_;
  bool renormalize_;
  float router_scale_;
  std::vector<float> expert_scales_;

  // These hold nothing from one run to the next.
  mutable std::vector<ExpertSlot> slots_;
  mutable std::vector<int> next_rows_;
  mutable std::vector<Projection::Group> groups_;
};

}  // namespace

std::unique_ptr<Experts> make(Context& context, const Experts::Spec& spec) {
  FOVEAL_CHECK(spec.router.rows() == std::ssize(spec.routed));
  FOVEAL_CHECK(spec.active > 0 && spec.active <= spec.router.rows());
  return std::make_unique<CpuExperts>(context, spec);
}

}  // namespace foveal::cpu
