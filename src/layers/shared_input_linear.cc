#include "layers/shared_input_linear.h"

#include <algorithm>

namespace foveal {

SharedInputLinear::SharedInputLinear(const Loader& in, const std::vector<Projection>& parts,
                                     int max_rows) {
  int outputs = 0;
  for (auto first = parts.begin(); first != parts.end();) {
    auto end = first + 1;
    while (end != parts.end() && (end - 1)->stacks_above(*end)) ++end;
    const Projection fused = Projection::fused({first, end});
    const auto count = static_cast<int>(fused.weight.rows());
    spans_.push_back({in.linear(fused, max_rows), {outputs, count}});
    outputs += count;
    first = end;
  }
  // A small GEMM goes first, so that a large one's weights stream meanwhile.
  std::ranges::stable_sort(spans_, {}, [](const Span& span) { return span.outputs.count; });
}

void SharedInputLinear::run(Matrix in, Matrix out) const {
  for (const auto& [linear, outputs] : spans_) {
    linear->run(in, out.col_range(outputs.first, outputs.count));
  }
}

}  // namespace foveal
