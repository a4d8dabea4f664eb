#include "backends/cpu/packed_weight.h"

#include <algorithm>
#include <cstring>

#include "backends/host/memory.h"

namespace foveal::cpu {
namespace {

/// A task fills about one huge page, so that threads do not wait on each other's page faults.
constexpr size_t kTaskBytes = size_t{2} << 20;

/// A type that `weight` can be read as without loss, and if possible without conversion.
DType natural_type(const Weight& weight) {
  const auto* stored = std::get_if<StoredValues>(&weight.parts().front().values);
  return stored != nullptr && weight.parts().size() == 1 ? stored->dtype : DType::kFloat32;
}

}  // namespace

PackedWeight::PackedWeight(Context& context, const Weight& weight, bool gated)
    : dtype_(context.model_type()),
      halves_(gated ? 2 : 1),
      outputs_(weight.rows() / halves_),
      depth_(weight.cols()) {
  const size_t panel_bytes = kPanel * size_of(dtype_) * depth_;
  memory_ = allocate_host_memory(panels() * panel_bytes);
  context.reserve_thread_scratch(2 * sizeof(float) * kPanel * depth_);
  const int run = std::min<int>(ceil_div(kTaskBytes, panel_bytes),
                                ceil_div(panels(), context.pool().threads()));
  context.for_each_run(panels(), run, [&](int panel, int thread) {
    const Rows rows = rows_of(panel);
    pack(context.kernels(), weight.row_range(rows.first, rows.count),
         context.thread_scratch<float>(thread), at(panel));
  });
}

void PackedWeight::pack(const Kernels& kernels, const Weight& rows, float* scratch,
                        std::byte* panel) const {
  const int size = kPanel * depth_;
  const DType type = natural_type(rows);
  auto* staged = reinterpret_cast<std::byte*>(scratch + size);
  rows.read(type, staged);
  std::memset(staged + rows.size() * size_of(type), 0, (size - rows.size()) * size_of(type));
  if (type != dtype_) {
    kernels.widen(staged, type, scratch, size);
    kernels.narrow(scratch, staged, dtype_, size);
  }
  kernels.transpose(staged, dtype_, depth_, panel);
}

PackedWeight::Rows PackedWeight::rows_of(int panel) const {
  const int first = panel / halves_ * kPanel;
  return {panel % halves_ * outputs_ + first, std::min(kPanel, outputs_ - first)};
}

std::vector<float> PackedWeight::in_panel_order(const std::vector<float>& values) const {
  std::vector<float> ordered(panels() * kPanel);
  for (int panel = 0; !values.empty() && panel < panels(); ++panel) {
    const Rows rows = rows_of(panel);
    std::copy_n(&values[rows.first], rows.count, &ordered[panel * kPanel]);
  }
  return ordered;
}

void PackedWeight::read_row(int row, float* to) const {
  const size_t element = size_of(dtype_);
  constexpr int kRun = 256;
  std::byte gathered[kRun * sizeof(float)];
  for (int first = 0; first < depth_; first += kRun) {
    const int count = std::min(kRun, depth_ - first);
    for (int i = 0; i < count; ++i) {
      std::memcpy(gathered + i * element, at(row / kPanel, first + i) + row % kPanel * element,
                  element);
    }
    convert(gathered, dtype_, to + first, DType::kFloat32, count);
  }
}

}  // namespace foveal::cpu
