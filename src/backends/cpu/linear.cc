#include <algorithm>
#include <optional>

#include "backends/cpu/ops.h"
#include "backends/cpu/projection.h"
#include "base/error.h"

namespace foveal::cpu {
namespace {

class CpuLinear final : public Linear {
 public:
  CpuLinear(Context& context, const Spec& spec) : projection_(context, {&spec.weight, 1}, spec) {}

  const PackedWeight& weight() const { return projection_.weight(); }

  void run(Matrix in, Matrix out) const override { projection_.run(in, out); }

 private:
  Projection projection_;
};

class CpuEmbedding final : public Embedding {
 public:
  CpuEmbedding(Context& context, const Spec& spec)
      : context_(context),
        table_(spec.tied != nullptr
                   ? dynamic_cast<const CpuLinear&>(*spec.tied).weight()
                   : own_table_.emplace(context, std::span(&spec.table, 1), false)),
        first_id_(spec.first_id),
        scale_(spec.scale) {
    FOVEAL_CHECK(!table_.format().quantized());
  }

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

std::unique_ptr<Linear> make(Context& context, const Linear::Spec& spec) {
  return std::make_unique<CpuLinear>(context, spec);
}

std::unique_ptr<Embedding> make(Context& context, const Embedding::Spec& spec) {
  return std::make_unique<CpuEmbedding>(context, spec);
}

}  // namespace foveal::cpu
