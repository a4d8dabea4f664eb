#include "kernel_check/kernel_specs.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace foveal {
namespace {

std::string remark(bool applies, std::string_view text) {
  return applies ? fmt::format(", {}", text) : "";
}

std::string remark(Activation activation) {
  constexpr std::string_view kNames[] = {"", "SiLU", "tanh GELU", "GELU"};
  return remark(activation != Activation::kNone, kNames[static_cast<int>(activation)]);
}

std::string describe(const Heads& heads, const Rope& rope) {
  const bool adjacent = rope.pairing == Rope::Pairing::kAdjacent;
  return fmt::format(
      "{}/{} heads of {}{}", heads.query, heads.key_value, heads.size,
      remark(!rope.frequencies.empty(), fmt::format("{}rope on {}", adjacent ? "interleaved " : "",
                                                    2 * rope.frequencies.size())));
}

std::string describe(const CopyRows& op) { return fmt::format("copying rows of {}", op.from.cols); }

std::string describe(const BlendRows& op) {
  return fmt::format("blending {} rows of {} into {}", op.taps, op.to.cols, name_of(op.to.dtype));
}

std::string describe(const GateRows& op) {
  return fmt::format("gating rows of {} by {}", op.to.cols,
                     op.gate == GateRows::Gate::kSigmoid ? "a sigmoid" : "the normal distribution");
}

std::string describe(const CutPatches& op) {
  return fmt::format("cutting patches of {0}x{0}x{1} in blocks of {2}x{2}", op.patch_size,
                     op.temporal_size, op.merge_size);
}

std::string describe(const Norm::Spec& spec) {
  return fmt::format("{} norm of {}{}", spec.kind == Norm::Kind::kRms ? "RMS" : "layer",
                     spec.weight.size(), remark(spec.weight_offset != 0, "offset"));
}

std::string describe(const KernelSpecs::Gemm& gemm) {
  const Linear::Spec& spec = gemm.spec;
  return fmt::format("linear {} to {}{}{}{}{}", spec.weight.cols(),
                     spec.weight.rows() / (spec.gated ? 2 : 1), remark(spec.weight.is_fp8(), "FP8"),
                     remark(!spec.bias.empty(), "bias"), remark(spec.gated, "gated"),
                     remark(spec.activation));
}

std::string describe(const KernelSpecs::Lookup& lookup) {
  return fmt::format("embedding of {} tokens in {}{}", lookup.spec.table.rows(),
                     lookup.spec.table.cols(), remark(lookup.tied_max_rows > 0, "tied"));
}

std::string describe(const PagedAttention::Spec& spec) {
  return fmt::format("paged attention, {}{}{}{}{}", describe(spec.heads, spec.rope),
                     remark(spec.query_norm || spec.key_norm, "head norms"),
                     remark(spec.window_tokens > 0, fmt::format("window {}", spec.window_tokens)),
                     remark(spec.soft_cap > 0, "soft cap"), remark(spec.fp8_cache, "FP8 cache"));
}

std::string describe(const SegmentAttention::Spec& spec) {
  return "segment attention, " + describe(spec.heads, spec.rope);
}

std::string describe(const DeltaRule::Spec& spec) {
  return fmt::format("delta rule, {}/{} heads of {}x{}, {} taps", spec.value_heads, spec.key_heads,
                     spec.key_size, spec.value_size, spec.convolution.cols());
}

std::string describe(const Experts::Spec& spec) {
  const Weight& down = spec.routed.front().down;
  return fmt::format("experts {} by {}, {} of {}{}{}{}", down.rows(), down.cols(), spec.active,
                     spec.routed.size(), remark(!spec.shared_gate.empty(), "one shared"),
                     remark(down.is_fp8(), "FP8"), remark(spec.activation));
}

std::string describe(const Sampler::Spec& spec) {
  return fmt::format("sampler over {} tokens", spec.vocabulary);
}

}  // namespace

void KernelSpecs::add(Op op) {
  std::pair key(op.index(), std::visit([](const auto& each) { return describe(each); }, op));
  const auto found = ops_.find(key);
  if (found == ops_.end()) {
    ops_.emplace(std::move(key), std::move(op));
  } else if (auto* gemm = std::get_if<Gemm>(&op)) {
    auto& known = std::get<Gemm>(found->second);
    known.spec.max_rows = std::max(known.spec.max_rows, gemm->spec.max_rows);
    known.out_types.merge(gemm->out_types);
  }
}

}  // namespace foveal
