#pragma once

#include "backends/cuda/gemm/w8a8.h"
#include "backends/cuda/op_factory.h"

namespace foveal::cuda {

/// Every Linear on CUDA. A quantized weight stays so in memory. Before a kernel that cannot read
/// it, each call dequantizes it into a buffer that all such layers share.
class CudaLinear final : public Linear {
 public:
  CudaLinear(const Resources& shared, const Spec& spec);

  /// Only if it is not quantized.
  const DeviceWeight& weight() const;

  void run(Matrix in, Matrix out) const override;
  void run_through(const Linear& next, Matrix in, Matrix inner, Matrix out) const override;

 private:
  /// Checks the matrices against the layer.
  GroupedGemm gemm_for(Matrix in, Matrix out) const;

  Resources shared_;
  DeviceStack quantized_;  // Empty for a 16-bit weight.
  LinearLayer layer_;      // If quantized, its weight is the shared buffer, or has only a shape.
};

}  // namespace foveal::cuda
