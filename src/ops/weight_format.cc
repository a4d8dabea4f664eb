#include "ops/weight_format.h"

#include "ops/op.h"

namespace foveal {

std::string WeightFormat::describe() const {
  switch (element) {
    case Element::kModelType:
      return "";
    case Element::kE4m3:
      return concat(row_scales ? "FP8 by row" : "FP8", remark(fp8_activations, "W8A8"));
    case Element::kInt4:
      return concat("INT4 in groups of ", group_cols, remark(zero_points, "zero points"));
    case Element::kE2m1:
      return "NVFP4";
  }
  return "";
}

}  // namespace foveal
