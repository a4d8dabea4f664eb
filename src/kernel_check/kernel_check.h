#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "kernel_check/kernel_specs.h"
#include "ops/backend.h"

namespace foveal {

/// How one op compared with the reference.
struct KernelFinding {
  std::string op;
  double error = 0;   // The largest, as a fraction of the tolerance.
  std::string fault;  // Where and how it differs; empty if it agrees.
};

enum class CheckExtent {
  /// The model's real shapes, at up to thousands of rows.
  kWhole,
  /// Smaller shapes, for a CPU, whose kernels do not depend on size: weights have fewer rows,
  /// experts are fewer and narrower, and sequences are short.
  kBrief,
};

/// Makes each op on `backend` with random weights, runs it at the sizes that choose different
/// kernels, and compares it with the reference, which runs on other threads meanwhile. One op
/// exists at a time, and all that stays is the scratch memory that the model's own ops will ask
/// for. Call it before any graph is captured.
std::vector<KernelFinding> check_kernels(Backend& backend, const KernelSpecs& specs,
                                         CheckExtent extent);

/// A kernel that disagrees with the reference.
class KernelMismatch : public LoadError {
 public:
  using LoadError::LoadError;
};

/// Throws KernelMismatch, naming the ops, if any of `findings` is a fault.
void require_agreement(std::span<const KernelFinding> findings, const Backend::Traits& traits);

}  // namespace foveal
