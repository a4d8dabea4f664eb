#include "backends/cuda/gemm/cublaslt.h"

#include <array>
#include <bit>
#include <cstdint>
#include <map>
#include <optional>

#include "backends/cuda/runtime/cublas_library.h"
#include "base/error.h"

// cuBLASLt is column-major, so it is asked for outᵀ = weight × inᵀ.

namespace foveal::cuda {
namespace {

constexpr size_t kWorkspaceBytes = size_t{32} << 20;
constexpr size_t kMaxPlans = 4096;

template <class Handle>
using CublasOwned = Owned<Handle, cublasStatus_t>;

void check_cublas(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw DeviceError("cuBLASLt failed: {}", cublas().status_string(status));
}

template <class Handle, class Create, class... Args>
CublasOwned<Handle> create(Create function, cublasStatus_t (*destroy)(Handle), Args... args) {
  Handle handle = nullptr;
  check_cublas(function(&handle, args...));
  return {handle, destroy};
}

CublasOwned<cublasLtMatrixLayout_t> layout_of(const Matrix& matrix) {
  const cudaDataType type = matrix.dtype == DType::kFloat32   ? CUDA_R_32F
                            : matrix.dtype == DType::kFloat16 ? CUDA_R_16F
                                                              : CUDA_R_16BF;
  return create(cublas().create_layout, cublas().destroy_layout, type, matrix.cols, matrix.rows,
                matrix.stride);
}

/// In bytes, up to the most that any kernel asks for.
uint32_t alignment_of(const Matrix& matrix) {
  const auto offsets = reinterpret_cast<uintptr_t>(matrix.data) |
                       static_cast<uintptr_t>(matrix.stride) * size_of(matrix.dtype);
  return 1U << std::countr_zero(offsets | 16);
}

cublasLtEpilogue_t epilogue_of(const Gemm& gemm) {
  if (gemm.gelu_tanh) return gemm.bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
  return gemm.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

/// All that the choice of an algorithm depends on.
using PlanKey = std::array<int64_t, 9>;

PlanKey key_of(const Gemm& gemm) {
  const auto& [weight, in, out, bias, gelu_tanh] = gemm;
  return {in.rows,          weight.rows,       weight.cols,
          in.stride,        out.stride,        static_cast<int64_t>(out.dtype),
          alignment_of(in), alignment_of(out), epilogue_of(gemm)};
}

/// How to run the products of one key.
class Plan {
 public:
  Plan(cublasLtHandle_t handle, const Gemm& gemm)
      : operation_(create(cublas().create_operation, cublas().destroy_operation, CUBLAS_COMPUTE_32F,
                          CUDA_R_32F)),
        weight_(layout_of(gemm.weight)),
        in_(layout_of(gemm.in)),
        out_(layout_of(gemm.out)) {
    set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_of(gemm));
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, gemm.bias);
    choose_algorithm(handle, gemm);
  }

  bool has_algorithm() const { return algorithm_.has_value(); }

  void run(cublasLtHandle_t handle, const Gemm& gemm, void* workspace, cudaStream_t stream) {
    const float one = 1;
    const float zero = 0;
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, gemm.bias);
    check_cublas(cublas().multiply(handle, operation_.get(), &one, gemm.weight.data, weight_.get(),
                                   gemm.in.data, in_.get(), &zero, gemm.out.data, out_.get(),
                                   gemm.out.data, out_.get(), &*algorithm_, workspace,
                                   kWorkspaceBytes, stream));
  }

 private:
  template <class T>
  void set(cublasLtMatmulDescAttributes_t attribute, T value) {
    check_cublas(cublas().set_operation(operation_.get(), attribute,
                                        static_cast<const void*>(&value), sizeof(T)));
  }

  void choose_algorithm(cublasLtHandle_t handle, const Gemm& gemm) {
    const auto preference = create(cublas().create_preference, cublas().destroy_preference);
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      check_cublas(cublas().set_preference(preference.get(), attribute, &value, sizeof value));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kWorkspaceBytes});
    // The other ways to split a sum round its parts to the output's type.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(gemm.weight));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(gemm.in));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(gemm.out));
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(gemm.out));

    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    const cublasStatus_t status =
        cublas().choose_algorithms(handle, operation_.get(), weight_.get(), in_.get(), out_.get(),
                                   out_.get(), preference.get(), 1, &best, &found);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) check_cublas(status);
    if (found > 0) algorithm_ = best.algo;
  }

  CublasOwned<cublasLtMatmulDesc_t> operation_;
  CublasOwned<cublasLtMatrixLayout_t> weight_;
  CublasOwned<cublasLtMatrixLayout_t> in_;
  CublasOwned<cublasLtMatrixLayout_t> out_;
  std::optional<cublasLtMatmulAlgo_t> algorithm_;
};

}  // namespace

struct CublasLtGemm::State {
  Buffer workspace;
  CublasOwned<cublasLtHandle_t> handle = create(cublas().create, cublas().destroy);
  std::map<PlanKey, Plan> plans;
};

CublasLtGemm::CublasLtGemm(Context& context)
    : context_(context), state_(std::make_unique<State>(context.allocate(kWorkspaceBytes))) {}

CublasLtGemm::~CublasLtGemm() = default;

bool CublasLtGemm::try_run(const Gemm& gemm) {
  cudaStream_t stream = context_.stream();
  cublasLtHandle_t handle = state_->handle.get();
  if (state_->plans.size() == kMaxPlans) state_->plans.clear();
  Plan& plan = state_->plans.try_emplace(key_of(gemm), handle, gemm).first->second;
  if (!plan.has_algorithm()) return false;
  plan.run(handle, gemm, state_->workspace.get(), stream);
  return true;
}

}  // namespace foveal::cuda
