#pragma once

#include <variant>

#include "ops/attention.h"
#include "ops/delta_rule.h"
#include "ops/experts.h"
#include "ops/linear.h"
#include "ops/norm.h"
#include "ops/rows.h"
#include "ops/sampler.h"

// Every op, listed once, in the order of the kernel check. Each back end and the kernel check
// declare one overload for each entry from these lists, so the build fails until all are defined.

// clang-format off
#define FOVEAL_FOR_EACH_ROW_OP(X) \
  X(CopyRows) X(BlendRows) X(GateRows) X(ScaleRows) X(CutPatches)

#define FOVEAL_FOR_EACH_OP(X) \
  X(Norm) X(Linear) X(Embedding) X(PagedAttention) X(SegmentAttention) X(DeltaRule) X(Experts) \
  X(Sampler)
// clang-format on

namespace foveal {

/// The first type is a placeholder, so that each entry of a list can start with a comma.
template <class Placeholder, class... Types>
using VariantOfList = std::variant<Types...>;

#define FOVEAL_ROW_OP_ENTRY(Name) , Name  // NOLINT(bugprone-macro-parentheses)
#define FOVEAL_OP_ENTRY(Name) , Name::Spec
using RowOp = VariantOfList<void FOVEAL_FOR_EACH_ROW_OP(FOVEAL_ROW_OP_ENTRY)>;
using OpSpec = VariantOfList<void FOVEAL_FOR_EACH_OP(FOVEAL_OP_ENTRY)>;

}  // namespace foveal
