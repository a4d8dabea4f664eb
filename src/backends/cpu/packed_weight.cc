#include "backends/cpu/packed_weight.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backends/host/memory.h"
#include "base/error.h"
#include "ops/transpose.h"

namespace foveal::cpu {
namespace {

/// A task fills about one huge page, so that threads do not wait on each other's page faults.
constexpr size_t kTaskBytes = size_t{2} << 20;

/// A type that `weight` can be read as without loss, and if possible without conversion.
DType natural_type(const Weight& weight) {
  const auto* stored = std::get_if<StoredValues>(&weight.parts().front().values);
  return stored != nullptr && weight.parts().size() == 1 ? stored->dtype : DType::kFloat32;
}

/// How many panels to read at once. The rows of a transposed weight are spread over all its bytes.
int panels_per_slab(const Weight& weight) {
  constexpr int kTransposedRows = 1024;
  if (weight.parts().front().col_stride != 1) return kTransposedRows / kPanel;
  return weight.is_fp8() ? kScaleBlock / kPanel : 1;
}

bool has_nan_code(const std::byte* codes, size_t count) {
  return std::memchr(codes, 0x7f, count) != nullptr || std::memchr(codes, 0xff, count) != nullptr;
}

}  // namespace

PackedWeight::PackedWeight(Context& context, std::span<const Weight> matrices, bool gated)
    : dtype_(context.model_type()),
      element_bytes_(matrices.front().is_fp8() ? 1 : size_of(dtype_)),
      halves_(gated ? 2 : 1),
      outputs_(matrices.front().rows() / halves_),
      depth_(matrices.front().cols()) {
  const int count = static_cast<int>(matrices.size());
  if (matrices.front().is_fp8()) scales_.resize(scale_index(count, 0, 0));
  for (const Weight& matrix : matrices) {
    FOVEAL_CHECK(matrix.rows() == halves_ * outputs_ && matrix.cols() == depth_ &&
                 matrix.is_fp8() == is_fp8());
  }
  const size_t panel_bytes = kPanel * element_bytes_ * depth_;
  memory_ = allocate_host_memory(panel_bytes * panels() * count);

  const int slab_panels = std::min(panels_per_slab(matrices.front()), panels() / halves_);
  const int slabs = halves_ * ceil_div(panels() / halves_, slab_panels);  // Of each matrix.
  context.reserve_thread_scratch(sizeof(float) * (slab_panels + 2) * kPanel * depth_);
  const int run = std::min<int>(ceil_div(kTaskBytes, slab_panels * panel_bytes),
                                ceil_div(count * slabs, context.pool().threads()));
  context.for_each_run(count * slabs, run, [&](int index, int thread) {
    const int matrix = index / slabs;
    const int first_panel = index % slabs / halves_ * slab_panels * halves_ + index % halves_;
    const Rows rows = rows_of(first_panel, slab_panels);
    const Slab slab{matrix, first_panel, matrices[matrix].row_range(rows.first, rows.count)};
    if (is_fp8()) {
      pack_codes(slab, context.thread_scratch<uint8_t>(thread));
    } else {
      pack_values(context.kernels(), slab, context.thread_scratch<float>(thread));
    }
  });
}

void PackedWeight::pack_values(const Kernels& kernels, const Slab& slab, float* scratch) const {
  const int64_t size = kPanel * depth_;
  const int64_t count = ceil_div(slab.rows.size(), size);
  const DType type = natural_type(slab.rows);
  float* converted = scratch + size;
  auto* staged = reinterpret_cast<std::byte*>(converted + size);
  slab.rows.read(type, staged);
  std::memset(staged + slab.rows.size() * size_of(type), 0,
              (count * size - slab.rows.size()) * size_of(type));
  for (int i = 0; i < count; ++i) {
    const void* rows = staged + i * size * size_of(type);
    if (type != dtype_) {
      kernels.widen(rows, type, scratch, size);
      kernels.narrow(scratch, converted, dtype_, size);
      rows = converted;
    }
    fill_panel(rows, at(slab.matrix, slab.first_panel + i * halves_));
  }
}

void PackedWeight::pack_codes(const Slab& slab, uint8_t* scratch) {
  slab.rows.read_codes(0, slab.rows.rows(), scratch);
  const std::vector<float> scales = slab.rows.scales().to_floats(DType::kFloat32);
  for (int64_t row = 0; row < slab.rows.rows(); row += kPanel) {
    const int panel = slab.first_panel + row / kPanel * halves_;
    fill_panel(scratch + row * depth_, at(slab.matrix, panel));
    for (int step = 0; step < depth_; step += kScaleBlock) {
      const bool nan = has_nan_code(at(slab.matrix, panel, step), size_t{kScaleBlock} * kPanel);
      scales_[scale_index(slab.matrix, panel, step)] =
          nan ? NAN : scales[(row / kScaleBlock * depth_ + step) / kScaleBlock];
    }
  }
}

void PackedWeight::fill_panel(const void* rows, std::byte* panel) const {
  transpose({.from = rows,
             .from_stride = depth_,
             .to = panel,
             .to_stride = kPanel,
             .rows = kPanel,
             .cols = depth_,
             .element_bytes = element_bytes_});
}

PackedWeight::Rows PackedWeight::rows_of(int first_panel, int count) const {
  const int first = first_panel / halves_ * kPanel;
  return {first_panel % halves_ * outputs_ + first, std::min(count * kPanel, outputs_ - first)};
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
      std::memcpy(gathered + i * element, at(0, row / kPanel, first + i) + row % kPanel * element,
                  element);
    }
    convert(gathered, dtype_, to + first, DType::kFloat32, count);
  }
}

}  // namespace foveal::cpu
