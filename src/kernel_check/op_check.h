#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "kernel_check/check_context.h"
#include "kernel_check/kernel_check.h"

namespace foveal::kernel_check {

/// How far a row may be from the reference's.
struct Tolerance {
  double noise = 0;  // Its error, relative to its size; both are root mean squares.
  double absolute = 0;

  /// Rounding once to `dtype` leaves about 0.4 roundoffs, and further roundings add in squares.
  /// Each check allows about three times what its op's roundings leave. On top comes the noise of
  /// float32 sums of up to a million terms.
  static Tolerance of(double roundoffs, DType dtype) {
    return {.noise = roundoffs * roundoff(dtype) + 0x1p-13};
  }
};

/// The check of one op: the calls to run on the reference and on the back end under test.
struct OpCheck {
  std::function<void(CheckContext&)> reference;  // Must record every key that `tested` does.
  std::function<void(CheckContext&)> tested;
  Tolerance tolerance;
  Tiling columns;  // Of the tested op's output, if the reference computes fewer.
};

/// What a check knows of the back end under test.
struct Setting {
  DType model_type;
  DType activation_type;
  bool whole = false;

  /// The row counts to test, in rising order: one for each range that has its own kernel, and none
  /// above `most`.
  std::vector<int> row_counts(int most) const;

  /// The size to test: `size` in a whole check; in a brief one, at most one `block` plus the
  /// remainder.
  int shortened(int64_t size, int block) const {
    return static_cast<int>(whole ? size : std::min(size, block + size % block));
  }
};

/// Inputs repeat after so many rows. No tile's height is a multiple of it.
inline constexpr int kPeriod = 7;

std::string at_rows(int rows);

#define FOVEAL_DECLARE(Name) \
  OpCheck make_check(const KernelSpecs::Entry<Name::Spec>& spec, const Setting& setting);
FOVEAL_FOR_EACH_OP(FOVEAL_DECLARE)
#undef FOVEAL_DECLARE

#define FOVEAL_DECLARE(Name) OpCheck make_check(const Name& op, const Setting& setting);
FOVEAL_FOR_EACH_ROW_OP(FOVEAL_DECLARE)
#undef FOVEAL_DECLARE

/// Compares what the two sides of `check` observed. The finding's `op` is left empty.
KernelFinding judge(const OpCheck& check, std::span<const Observation> reference,
                    std::span<const Observation> tested);

}  // namespace foveal::kernel_check
