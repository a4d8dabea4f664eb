#include "kernel_check/kernel_specs.h"

#include <algorithm>
#include <utility>

namespace foveal {
namespace {

template <class Spec>
bool share_a_check(const Spec& a, const Spec& b) {
  if constexpr (requires { a.checked_fields(); }) {
    return a.checked_fields() == b.checked_fields();
  } else {
    return a == b;
  }
}

}  // namespace

void KernelSpecs::add(Op op) {
  std::pair key(op.index(), std::visit([](const auto& each) { return each.describe(); }, op));
  const auto [first, last] = ops_.equal_range(key);
  const auto found = std::find_if(first, last, [&](const auto& known) {
    return std::visit(
        [&]<class Spec>(const Spec& each) {
          return share_a_check(each, std::get<Spec>(known.second));
        },
        op);
  });
  if (found == last) {
    ops_.emplace(std::move(key), std::move(op));
  } else if (auto* gemm = std::get_if<Gemm>(&op)) {
    auto& known = std::get<Gemm>(found->second);
    known.spec.max_rows = std::max(known.spec.max_rows, gemm->spec.max_rows);
    known.out_types.merge(gemm->out_types);
  }
}

}  // namespace foveal
