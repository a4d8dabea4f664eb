// Prints, as one line of JSON, the GPU's read bandwidth and its TFLOP/s on a large GEMM of random
// values: in BF16 and, where the GPU has FP8 tensor cores, in FP8.

#include "cuda_rig.h"

#ifdef FOVEAL_WITH_CUDA

#include <cuda_runtime_api.h>

#include <string>
#include <string_view>
#include <thread>

#include "backends/cuda/read_bandwidth.h"
#include "backends/cuda/runtime/cublas_library.h"
#include "ops/fp8.h"

namespace foveal {
namespace {

constexpr int kSize = 8192;

/// Two members of the JSON object: the best rate of a rested GPU over some tens of milliseconds,
/// and its rate after more than a second at the power limit. `run_gemms` takes a count.
std::string gemm_rates(CudaRig& rig, std::string_view format,
                       const std::function<void(int)>& run_gemms) {
  const auto tflops = [&](int count) {
    return 2e-12 * kSize * kSize * kSize * count / rig.median_seconds([&] { run_gemms(count); });
  };
  double burst = 0;
  for (int attempt = 0; attempt < 3; ++attempt) {
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    burst = std::max(burst, tflops(4));
  }
  tflops(100);
  return fmt::format(R"(, "{0}_tflops": {1:.0f}, "sustained_{0}_tflops": {2:.0f})", format, burst,
                     tflops(50));
}

std::string bf16_rates(CudaRig& rig) {
  const auto gemm =
      rig.backend().make<Linear>({.weight = rig.random_weight(kSize, kSize), .max_rows = kSize});
  rig.backend().finish_loading();
  const Matrix in = rig.random_activations(kSize, kSize);
  const Matrix out = rig.random_activations(kSize, kSize);
  return gemm_rates(rig, "bf16", [&](int count) {
    for (int i = 0; i < count; ++i) gemm->run(in, out);
  });
}

void require_success(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw DeviceError("the FP8 GEMM failed in cuBLASLt: {}", cuda::cublas().status_string(status));
}

void require_success(cudaError_t status) {
  if (status != cudaSuccess) throw DeviceError("CUDA failed: {}", cudaGetErrorString(status));
}

bool has_fp8_tensor_cores() {
  cudaDeviceProp gpu{};
  require_success(cudaGetDeviceProperties(&gpu, 0));
  return 10 * gpu.major + gpu.minor >= 89;
}

/// cuBLASLt's fastest case: E4M3 × E4M3 to BF16, with no block scales and fast accumulation.
std::function<void(int)> make_fp8_gemms(CudaRig& rig) {
  constexpr size_t kWorkspaceBytes = size_t{32} << 20;
  const auto random_codes = [&](uint64_t key) {
    const RandomValues values{.key = key, .spread = 2};
    std::vector<uint8_t> codes(size_t{kSize} * kSize);
    for (size_t i = 0; i < codes.size(); ++i) codes[i] = to_e4m3(values.at(i));
    return rig.upload(codes);
  };
  const uint8_t* weight = random_codes(1);
  const uint8_t* in = random_codes(2);
  void* out = rig.random_activations(kSize, kSize).data;
  void* workspace = rig.random_bytes(DType::kFloat32, kWorkspaceBytes);
  require_success(cudaDeviceSynchronize());

  // These handles last until the program ends.
  const cuda::CublasLibrary& library = cuda::cublas();
  cublasLtHandle_t handle = nullptr;
  cublasLtMatmulDesc_t gemm = nullptr;
  cublasLtMatrixLayout_t fp8 = nullptr;
  cublasLtMatrixLayout_t bf16 = nullptr;
  require_success(library.create(&handle));
  require_success(library.create_operation(&gemm, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  require_success(library.create_layout(&fp8, CUDA_R_8F_E4M3, kSize, kSize, kSize));
  require_success(library.create_layout(&bf16, CUDA_R_16BF, kSize, kSize, kSize));
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    require_success(library.set_operation(gemm, attribute, &value, sizeof value));
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t{1});

  return [=](int count) {
    const float one = 1;
    const float zero = 0;
    for (int i = 0; i < count; ++i) {
      require_success(cuda::cublas().multiply(handle, gemm, &one, weight, fp8, in, fp8, &zero, out,
                                              bf16, out, bf16, nullptr, workspace, kWorkspaceBytes,
                                              nullptr));
    }
    require_success(cudaDeviceSynchronize());  // The rig's clock watches another stream.
  };
}

void print_ceilings() {
  CudaRig rig;
  const double bandwidth = measure_cuda_read_bandwidth({});
  std::string rates = bf16_rates(rig);
  if (has_fp8_tensor_cores()) rates += gemm_rates(rig, "fp8", make_fp8_gemms(rig));
  fmt::println(R"({{"device": {:?}, "read_gb_per_s": {:.0f}{}}})", rig.backend().traits().name,
               bandwidth / 1e9, rates);
}

}  // namespace
}  // namespace foveal

int main() { return foveal::run_cuda_benchmark(foveal::print_ceilings); }

#endif
