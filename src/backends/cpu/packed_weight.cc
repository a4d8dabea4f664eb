#include "backends/cpu/packed_weight.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "backends/cpu/amx.h"
#include "backends/host/memory.h"
#include "base/error.h"
#include "ops/fp8.h"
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
  return weight.format().quantized() ? kScaleBlock / kPanel : 1;
}

bool has_nan_code(const std::byte* codes, size_t count) {
  return std::memchr(codes, 0x7f, count) != nullptr || std::memchr(codes, 0xff, count) != nullptr;
}

using Layout = PackedWeight::Layout;

Layout layout_for(const Context& context, const WeightFormat& format) {
  if (format.quantized()) return format.four_bits() ? Layout::kNibbles : Layout::kFp8;
  return context.uses_amx() ? Layout::kPairs : Layout::kValues;
}

/// A panel's depth is a multiple of this.
int depth_unit(Layout layout) {
  if (layout == Layout::kPairs) return amx::kTileDepth;
  return layout == Layout::kNibbles ? NibblePanels::kWordSteps : 1;
}

int64_t factor_bytes(const WeightFormat& format, int depth) {
  constexpr int64_t kLineBytes = 64;
  if (!format.four_bits()) return 0;
  const int64_t groups = ceil_div(depth, format.group_cols);
  return round_up(groups * NibblePanels::group_bytes(format), kLineBytes);
}

}  // namespace

PackedWeight::PackedWeight(Context& context, std::span<const Weight> matrices, bool gated)
    : dtype_(context.model_type()),
      format_(matrices.front().format()),
      layout_(layout_for(context, format_)),
      step_bytes_(format_.quantized() ? format_.row_bytes(kPanel) : kPanel * size_of(dtype_)),
      halves_(gated ? 2 : 1),
      outputs_(matrices.front().rows() / halves_),
      depth_(matrices.front().cols()),
      padded_depth_(round_up(depth_, depth_unit(layout_))),
      panel_bytes_(padded_depth_ * step_bytes_ + factor_bytes(format_, depth_)) {
  const int count = static_cast<int>(matrices.size());
  FOVEAL_CHECK(!format_.fp8_activations);
  for (const Weight& matrix : matrices) FOVEAL_CHECK(matrix == matrices.front());
  FOVEAL_CHECK(matrices.front().rows() == halves_ * outputs_);
  if (layout_ == Layout::kFp8) scales_.resize(scale_index(count, 0, 0));
  if (format_.row_scales) row_scales_.resize(int64_t{count} * panels() * kPanel);
  memory_ = allocate_host_memory(panel_bytes_ * panels() * count);

  const int slab_panels = std::min(panels_per_slab(matrices.front()), panels() / halves_);
  const int slabs = halves_ * ceil_div(panels() / halves_, slab_panels);  // Of each matrix.
  context.reserve_thread_scratch(sizeof(float) * (slab_panels + 2) * kPanel * padded_depth_);
  const int run = std::min<int>(ceil_div<int64_t>(kTaskBytes, slab_panels * panel_bytes_),
                                ceil_div(count * slabs, context.pool().threads()));
  context.for_each_run(count * slabs, run, [&](int index, int thread) {
    const int matrix = index / slabs;
    const int first_panel = index % slabs / halves_ * slab_panels * halves_ + index % halves_;
    const Rows rows = rows_of(first_panel, slab_panels);
    const Slab slab{matrix, first_panel, matrices[matrix].row_range(rows.first, rows.count)};
    if (!format_.quantized()) {
      return pack_values(context.kernels(), slab, context.thread_scratch<float>(thread));
    }
    pack_codes(slab, context.thread_scratch<uint8_t>(thread));
    if (format_.row_scales) pack_row_scales(slab);
    layout_ == Layout::kFp8 ? pack_fp8_scales(slab) : pack_nibble_factors(context.kernels(), slab);
  });
}

void PackedWeight::pack_values(const Kernels& kernels, const Slab& slab, float* scratch) const {
  const int64_t size = kPanel * depth_;
  const int64_t count = ceil_div(slab.rows.size(), size);
  const DType type = natural_type(slab.rows);
  float* converted = scratch + kPanel * padded_depth_;
  auto* staged = reinterpret_cast<std::byte*>(converted + kPanel * padded_depth_);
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
    fill_panel(rows, depth_ * size_of(dtype_), at(slab.matrix, slab.first_panel + i * halves_));
  }
}

void PackedWeight::pack_codes(const Slab& slab, uint8_t* scratch) const {
  const int64_t rows = slab.rows.rows();
  const int64_t row_bytes = format_.row_bytes(depth_);
  slab.rows.read_codes(0, rows, scratch);
  std::memset(scratch + rows * row_bytes, 0, (round_up<int64_t>(rows, kPanel) - rows) * row_bytes);
  for (int64_t row = 0; row < rows; row += kPanel) {
    fill_panel(scratch + row * row_bytes, row_bytes, at(slab.matrix, panel_of(slab, row)));
  }
}

void PackedWeight::pack_row_scales(const Slab& slab) {
  const std::vector<float> scales = slab.rows.row_scales().to_floats(DType::kFloat32);
  for (int64_t row = 0; row < slab.rows.rows(); ++row) row_scale_of(slab, row) = scales[row];
}

void PackedWeight::pack_fp8_scales(const Slab& slab) {
  const std::vector<float> scales = slab.rows.scales().to_floats(DType::kFloat32);
  const int across = ceil_div(depth_, kScaleBlock);
  for (int64_t row = 0; row < slab.rows.rows(); row += kPanel) {
    const int panel = panel_of(slab, row);
    for (int step = 0; step < depth_; step += kScaleBlock) {
      const size_t count = std::min(kScaleBlock, depth_ - step) * step_bytes_;
      const float scale =
          scales.empty() ? 1 : scales[row / kScaleBlock * across + step / kScaleBlock];
      scales_[scale_index(slab.matrix, panel, step)] =
          has_nan_code(at(slab.matrix, panel, step), count) ? NAN : scale;
    }
  }
}

void PackedWeight::pack_nibble_factors(const Kernels& kernels, const Slab& slab) {
  using enum WeightFormat::Scale;
  const std::vector<float> scales = slab.rows.scales().to_floats(DType::kFloat32);
  const std::vector<float> zero_points = slab.rows.zero_points().to_floats(DType::kFloat32);
  const int64_t groups = slab.rows.scales().cols();
  const DType type = format_.scale == kFloat32   ? DType::kFloat32
                     : format_.scale == kFloat16 ? DType::kFloat16
                                                 : DType::kBFloat16;
  for (int64_t row = 0; row < slab.rows.rows(); row += kPanel) {
    const int64_t count = std::min<int64_t>(kPanel, slab.rows.rows() - row);
    std::byte* to = at(slab.matrix, panel_of(slab, row), padded_depth_);
    std::memset(to, 0, factor_bytes(format_, depth_));
    for (int64_t group = 0; group < groups; ++group, to += NibblePanels::group_bytes(format_)) {
      float across_panel[kPanel] = {};
      for (int64_t i = 0; i < count; ++i) {
        const int64_t index = (row + i) * groups + group;
        across_panel[i] = scales[index];
        if (format_.zero_points) {
          to[NibblePanels::scale_bytes(format_) + i] =
              std::byte{static_cast<uint8_t>(zero_points[index])};
        }
        if (format_.scale != kE4m3) continue;
        to[i] = std::byte{to_e4m3(scales[index])};
        // The kernels read E4M3's NaN as a number.
        if (std::isnan(scales[index])) row_scale_of(slab, row + i) = NAN;
      }
      if (format_.scale != kE4m3) kernels.narrow(across_panel, to, type, kPanel);
    }
  }
}

void PackedWeight::fill_panel(const void* rows, int64_t row_bytes, std::byte* panel) const {
  const int64_t padded_bytes = padded_depth_ * step_bytes_ / kPanel;
  std::vector<std::byte> padded(padded_bytes == row_bytes ? 0 : kPanel * padded_bytes);
  for (int row = 0; !padded.empty() && row < kPanel; ++row) {
    std::memcpy(&padded[row * padded_bytes], static_cast<const std::byte*>(rows) + row * row_bytes,
                row_bytes);
  }
  const bool in_words = layout_ == Layout::kPairs || layout_ == Layout::kNibbles;
  const int64_t element_bytes = in_words ? 4 : step_bytes_ / kPanel;
  transpose({.from = padded.empty() ? rows : padded.data(),
             .from_stride = padded_bytes / element_bytes,
             .to = panel,
             .to_stride = kPanel,
             .rows = kPanel,
             .cols = padded_bytes / element_bytes,
             .element_bytes = element_bytes});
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
  const int together = layout_ == Layout::kPairs ? 2 : 1;
  constexpr int kRun = 256;
  std::byte gathered[kRun * sizeof(float)];
  for (int first = 0; first < depth_; first += kRun) {
    const int count = std::min(kRun, depth_ - first);
    for (int i = 0; i < count; ++i) {
      const int within = (first + i) % together;
      std::memcpy(
          gathered + i * element,
          at(0, row / kPanel, first + i - within) + (row % kPanel * together + within) * element,
          element);
    }
    convert(gathered, dtype_, to + first, DType::kFloat32, count);
  }
}

}  // namespace foveal::cpu
