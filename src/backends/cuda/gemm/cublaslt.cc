#include "backends/cuda/gemm/cublaslt.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>

#include "backends/cuda/gemm/choose.h"
#include "backends/cuda/runtime/cublas_library.h"
#include "base/error.h"

// cuBLASLt is column-major, so it is asked for outᵀ = weight × inᵀ.

namespace foveal::cuda {
namespace {

constexpr size_t kWorkspaceBytes = size_t{32} << 20;
constexpr size_t kMaxPlans = 4096;

/// A GEMM with a separate epilogue takes its rows in passes, so that a column of its sums has at
/// most this many bytes. That bounds the scratch memory, in which a gated GEMM keeps them.
constexpr size_t kPassColumnBytes = 8192;

constexpr int kWarmUpRows[] = {48, 96, 192, 384, 1024, 2048, 4096};
constexpr int kMaxWarmUpOutputs = 1 << 25;

/// out = in × weightᵀ, with what cuBLASLt can fuse to it.
struct Gemm {
  Matrix weight;
  Matrix in;
  Matrix out;
  const void* bias = nullptr;  // Of the type of `out`.
  bool gelu_tanh = false;
};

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

/// The alignment of every row in bytes, up to the 16 that any kernel asks for.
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

/// The descriptors and the algorithm for the GEMMs of one PlanKey.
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
    // The other split-K reductions round partial sums to the output's type.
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

  /// Enqueues the GEMM, or returns false if the library has no kernel for it.
  [[nodiscard]] bool try_run(const Context& context, const Gemm& gemm) {
    cudaStream_t stream = context.stream();
    if (plans.size() == kMaxPlans) plans.clear();
    Plan& plan = plans.try_emplace(key_of(gemm), handle.get(), gemm).first->second;
    if (!plan.has_algorithm()) return false;
    plan.run(handle.get(), gemm, workspace.get(), stream);
    return true;
  }
};

CublasLtGemm::CublasLtGemm(Context& context) : context_(context) {}

CublasLtGemm::~CublasLtGemm() = default;

void CublasLtGemm::expect(const LinearLayer& layer) {
  const Matrix& weight = layer.weight.matrix;
  if (layer.gated) {
    const size_t column_bytes = std::min(layer.max_rows * sizeof(float), kPassColumnBytes);
    context_.reserve_scratch(column_bytes * weight.rows);
  }
  if (kinds_.emplace(weight.rows, weight.cols, bool{layer.bias.memory}, layer.activation).second) {
    cold_.push_back(layer);
  }
}

void CublasLtGemm::warm_up() {
  if (!state_ && !cold_.empty()) {
    state_ = std::make_unique<State>(context_.allocate(kWorkspaceBytes));
  }
  for (const LinearLayer& layer : std::exchange(cold_, {})) warm_up(layer);
}

void CublasLtGemm::warm_up(const LinearLayer& layer) {
  const DType dtype = context_.dtype();
  const int inputs = layer.weight.matrix.cols;
  const int outputs = layer.outputs();
  const int most_rows = std::min(
      {layer.max_rows, kMaxWarmUpOutputs / outputs, *std::ranges::max_element(kWarmUpRows)});
  const size_t in_bytes = size_of(dtype) * most_rows * inputs;
  const Buffer in = context_.allocate(in_bytes);
  const Buffer out = context_.allocate(size_of(dtype) * most_rows * outputs);
  context_.fill(in.get(), 0, in_bytes);
  for (const int wanted : kWarmUpRows) {
    const int rows = std::min(wanted, most_rows);
    if (rows == 0) break;
    const GroupedGemm gemm = layer.gemm({in.get(), dtype, rows, inputs, inputs},
                                        {out.get(), dtype, rows, outputs, outputs});
    const GemmKernel kernel = choose_for_many_rows(context_, gemm);
    kernel == GemmKernel::kCublasLt ? run(gemm) : run_gemm(context_, kernel, gemm);
  }
  context_.synchronize();
}

void CublasLtGemm::run(const GroupedGemm& gemm) {
  FOVEAL_CHECK(state_ != nullptr);
  const auto& [bias, activation, gated] = gemm.epilogue;
  const Matrix weight = gemm.dense_weight();
  const DType dtype = gemm.out.dtype;
  const bool gelu = activation == Activation::kGeluTanh;
  const bool fusable =
      !gated && (gelu || activation == Activation::kNone) && (!bias.data || bias.dtype == dtype);
  if (fusable && state_->try_run(context_, {weight, gemm.in, gemm.out, bias.data, gelu})) return;

  const auto pass_rows = static_cast<int>(kPassColumnBytes / size_of(dtype));
  for (int first = 0; first < gemm.in.rows; first += pass_rows) {
    const int rows = std::min(pass_rows, gemm.in.rows - first);
    const Matrix out = gemm.out.row_range(first, rows);
    const Matrix sums =
        gated ? Matrix{context_.scratch(), dtype, rows, weight.rows, weight.rows} : out;
    if (!state_->try_run(context_, {weight, gemm.in.row_range(first, rows), sums})) {
      throw DeviceError("cuBLASLt has no kernel for {} rows times a {}x{} weight on the {}", rows,
                        weight.rows, weight.cols, context_.properties().name);
    }
    apply_epilogue(context_, gemm.epilogue, sums, out);
  }
}

}  // namespace foveal::cuda
