#include "kernel_check/kernel_check.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "backends/cpu/cpu_backend.h"
#include "backends/reference/reference_backend.h"
#include "kernel_check/table.h"
#include "ops/random_matrix.h"
#include "tests/faults/faulty_backend.h"
#include "tests/faults/forwarding_backend.h"
#ifdef FOVEAL_WITH_CUDA
#include "backends/cuda/cuda_backend.h"
#endif

namespace foveal {
namespace {

using testing::HasSubstr;

Weight shaped(int rows, int cols) { return kernel_check::random_weight(0, rows, cols); }

Weight shaped(int rows, int cols, const WeightFormat& format) {
  return random_matrix(format, 0, rows, cols, 1);
}

constexpr WeightFormat kInt4 = WeightFormat::int4(64, WeightFormat::Scale::kFloat16, true);

struct Bounds {
  int tokens = 300;
  int sequences = 20;
  int context = 400;
};

/// An op of each kind, with every feature.
std::map<std::string, KernelSpecs::Op> every_op(DType type, Bounds bounds = {}) {
  using Gemm = KernelSpecs::Gemm;
  Rope rope;
  for (int pair = 0; pair < 16; ++pair) {
    rope.frequencies.push_back(std::pow(1000.0f, -pair / 16.0f));
    rope.axes.push_back(pair % 3);
  }
  const Norm::Spec head_norm{.weight = shaped(1, 32)};
  PagedAttention::Spec paged{.heads = {12, 3, 32},
                             .scale = 0.11f,
                             .soft_cap = 50,
                             .window_tokens = 40,
                             .query_norm = head_norm,
                             .key_norm = head_norm,
                             .rope = rope,
                             .max_tokens = bounds.tokens,
                             .max_sequences = bounds.sequences,
                             .max_context = bounds.context};
  PagedAttention::Spec fp8_paged = paged;
  fp8_paged.fp8_cache = true;
  fp8_paged.key_scale = fp8_paged.value_scale = shaped(1, 1);
  const Experts::Expert expert{shaped(80, 136), shaped(136, 40)};
  const Matrix rows{.dtype = type, .cols = 72};
  return {
      {"copy", CopyRows{.from = rows, .to = rows}},
      {"blend", BlendRows{.from = rows, .taps = 4, .to = rows}},
      {"gate", GateRows{rows, rows}},
      {"patches", CutPatches{.patch_size = 4,
                             .temporal_size = 2,
                             .merge_size = 2,
                             .mean = {0.5f, 0.4f, 0.3f},
                             .deviation = {0.5f, 0.3f, 0.4f},
                             .to = rows}},
      {"norm", Norm::Spec{Norm::Kind::kLayer, shaped(1, 72), shaped(1, 72)}},
      {"linear",
       Gemm{{.weight = shaped(300, 72), .bias = shaped(300, 1), .max_rows = bounds.tokens}}},
      {"gated", Gemm{{.weight = shaped(600, 72),
                      .activation = Activation::kSilu,
                      .gated = true,
                      .max_rows = bounds.tokens}}},
      {"fp8",
       Gemm{{.weight = shaped(384, 256, WeightFormat::block_fp8()), .max_rows = bounds.tokens}}},
      {"row_fp8",
       Gemm{{.weight = shaped(72, 192, WeightFormat::row_fp8()), .max_rows = bounds.tokens}}},
      {"int4", Gemm{{.weight = shaped(136, 192, kInt4), .max_rows = bounds.tokens}}},
      {"nvfp4",
       Gemm{{.weight = shaped(136, 80, WeightFormat::nvfp4()), .max_rows = bounds.tokens}}},
      {"embedding", KernelSpecs::Lookup{{.table = shaped(100, 72), .first_id = 7, .scale = 3}, 4}},
      {"paged", paged},
      {"fp8_paged", fp8_paged},
      {"segments", SegmentAttention::Spec{{3, 3, 40}, 0.2f, rope, bounds.tokens}},
      {"delta", DeltaRule::Spec{3, 6, 16, 32, shaped(288, 4), shaped(1, 6), shaped(1, 6), head_norm,
                                bounds.tokens, bounds.sequences}},
      {"experts", Experts::Spec{.router = shaped(12, 136),
                                .routed = {12, expert},
                                .active = 4,
                                .shared_gate = shaped(1, 136),
                                .shared = expert,
                                .max_rows = bounds.tokens}},
      {"int4_experts",
       Experts::Spec{.router = shaped(6, 128),
                     .routed = {6, {shaped(128, 128, kInt4), shaped(128, 64, kInt4)}},
                     .active = 2,
                     .max_rows = bounds.tokens}},
      {"sampler", Sampler::Spec{1001, bounds.sequences, bounds.sequences}},
  };
}

KernelSpecs all_specs(DType type, Bounds bounds = {}) {
  KernelSpecs specs;
  for (const auto& [name, op] : every_op(type, bounds)) specs.add(op);
  return specs;
}

class KernelCheck : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
#ifdef FOVEAL_WITH_CUDA
    if (is_cuda() && why_no_cuda()) GTEST_SKIP() << *why_no_cuda();
#endif
  }

  static bool is_cuda() { return GetParam().starts_with("cuda"); }

  static CheckExtent extent() {
    return GetParam() == "cpu_brief" ? CheckExtent::kBrief : CheckExtent::kWhole;
  }

  static std::unique_ptr<Backend> open() {
#ifdef FOVEAL_WITH_CUDA
    if (is_cuda()) return make_cuda_backend({});
#endif
    return make_cpu_backend({.threads = 1});
  }
};

INSTANTIATE_TEST_SUITE_P(Every, KernelCheck,
                         testing::ValuesIn(std::vector<std::string>{
                             "cpu_brief",
                             "cpu_whole",
#ifdef FOVEAL_WITH_CUDA
                             "cuda",
#endif
                         }),
                         [](const auto& test) { return test.param; });

TEST_P(KernelCheck, PassesRightKernelsWithinAnyBounds) {
  const std::unique_ptr<Backend> backend = open();
  for (const Bounds bounds :
       {Bounds{}, {1, 1, 1}, {1, 1, 30}, {2, 2, 2}, {5, 3, 27}, {64, 64, 9}}) {
    const KernelSpecs specs = all_specs(backend->traits().activation_type, bounds);
    const std::vector<KernelFinding> findings = check_kernels(*backend, specs, extent());
    EXPECT_EQ(findings.size(), every_op(DType::kFloat32).size());
    for (const KernelFinding& finding : findings) {
      EXPECT_EQ(finding.fault, "") << finding.op << " with " << bounds.tokens << " tokens";
    }
  }
}

TEST_P(KernelCheck, FindsEachFault) {
  const std::multimap<std::string, std::vector<std::string>> faults{
      {"copy", {"copy_add"}},
      {"blend", {"blend_tail"}},
      {"gate", {"gate_kind"}},
      {"patches", {"patch_mean"}},
      {"norm", {"norm_epsilon", "norm_kind"}},
      {"linear", {"linear_bias", "linear_tail", "linear_one_row", "linear_overrun"}},
      {"gated", {"gate_activation"}},
      {"fp8", {"fp8_scales"}},
      {"row_fp8", {"fp8_scales"}},
      {"int4", {"fp8_scales"}},
      {"nvfp4", {"fp8_scales"}},
      {"int4_experts", {"experts_weights", "experts_order"}},
      {"embedding", {"embedding_scale"}},
      {"paged",
       {"attention_scale", "decode_scale", "window", "window_edge", "soft_cap", "key_norm",
        "rope_axes"}},
      {"fp8_paged", {"window", "soft_cap"}},
      {"segments", {"segment_scale"}},
      {"delta", {"delta_decay", "delta_state"}},
      {"experts", {"experts_active", "experts_weights", "experts_order", "shared_expert"}},
      {"sampler", {"top_k", "top_p", "min_p", "mask", "presence_penalty", "temperature"}},
  };
  for (const auto& [op, kinds] : faults) {
    for (const std::string& fault : kinds) {
      const std::unique_ptr<Backend> backend = with_kernel_fault(open(), fault);
      KernelSpecs specs;
      specs.add(every_op(backend->traits().activation_type).at(op));
      const std::vector<KernelFinding> findings = check_kernels(*backend, specs, extent());
      EXPECT_THAT([&] { require_agreement(findings, backend->traits()); },
                  testing::ThrowsMessage<KernelMismatch>(HasSubstr(findings.at(0).op + " (")))
          << fault << " left an error of " << findings.at(0).error;
    }
  }
}

TEST_P(KernelCheck, GivesBackAllThatItAllocates) {
  struct Counting : ForwardingBackend {
    using ForwardingBackend::ForwardingBackend;
    Buffer allocate(size_t bytes) override {
      Buffer real = inner().allocate(bytes);
      most = std::max(most, ++held);
      const auto release = [this, free = real.get_deleter()](std::byte* data) {
        --held;
        free(data);
      };
      return {real.release(), release};
    }

    int held = 0;
    int most = 0;
  } backend(open());
  const KernelSpecs specs = all_specs(backend.traits().activation_type);
  check_kernels(backend, specs, extent());
  EXPECT_GT(backend.most, 0);
  EXPECT_EQ(backend.held, 0);
}

// The reference stands in for a back end that rounds activations, which the CPU never does.
TEST(KernelCheckOfW8a8, PassesRoundedInputsAndStillFindsFaults) {
  const auto rounding = [](int rows, int cols) {
    return shaped(rows, cols, WeightFormat::row_fp8()).with_fp8_activations();
  };
  const KernelSpecs::Gemm gemm{{.weight = rounding(136, 192), .max_rows = 9}};
  const Experts::Spec experts{.router = shaped(6, 128),
                              .routed = {6, {rounding(256, 128), rounding(128, 128)}},
                              .active = 3,
                              .max_rows = 9};
  const auto error_with = [](const KernelSpecs::Op& op, const std::string& fault) {
    KernelSpecs specs;
    specs.add(op);
    const auto backend = with_kernel_fault(make_reference_backend(DType::kBFloat16, 16), fault);
    return check_kernels(*backend, specs, CheckExtent::kBrief).at(0).error;
  };
  EXPECT_LT(error_with(gemm, "none"), 1);
  EXPECT_LT(error_with(experts, "none"), 1);
  EXPECT_GT(error_with(gemm, "fp8_scales"), 1);
  for (const char* fault : {"experts_active", "experts_weights", "experts_order"}) {
    EXPECT_GT(error_with(experts, fault), 1) << fault;
  }
}

TEST(KernelSpecs, KeepsOneOfEachShape) {
  KernelSpecs specs;
  specs.add(KernelSpecs::Gemm{{.weight = shaped(6, 4), .max_rows = 2}, {DType::kFloat32}});
  specs.add(KernelSpecs::Gemm{{.weight = shaped(6, 4), .max_rows = 9}, {DType::kBFloat16}});
  specs.add(KernelSpecs::Gemm{{.weight = shaped(12, 4), .gated = true}});
  ASSERT_EQ(specs.ops().size(), 2);
  const auto& [key, op] = *specs.ops().begin();
  EXPECT_EQ(key.second, "linear 4 to 6");
  EXPECT_EQ(std::get<KernelSpecs::Gemm>(op).spec.max_rows, 9);
  EXPECT_EQ(std::get<KernelSpecs::Gemm>(op).out_types.size(), 2);
}

TEST(KernelSpecs, WeightsThatDifferOnlyInValueShareACheck) {
  KernelSpecs specs = all_specs(DType::kFloat32);
  const size_t count = specs.ops().size();
  for (const auto& [name, op] : every_op(DType::kFloat32)) specs.add(op);
  specs.add(Norm::Spec{Norm::Kind::kLayer, kernel_check::random_weight(1, 1, 72),
                       Weight(std::vector<float>(72), 1, 72)});
  float elsewhere = 0;
  const Matrix rows{.data = &elsewhere, .rows = 5, .cols = 72, .stride = 80};
  specs.add(CopyRows{.from = rows, .to = rows, .count = 5});
  specs.add(GateRows{rows, rows});
  EXPECT_EQ(specs.ops().size(), count);
}

TEST(KernelSpecs, SpecsWithOneDescriptionAreEachChecked) {
  KernelSpecs specs;
  for (const Norm::Spec& spec :
       {Norm::Spec{.weight = shaped(1, 72), .epsilon = 0}, Norm::Spec{.weight = shaped(1, 72)}}) {
    specs.add(spec);
  }
  // Ten times the epsilon is no fault where that is 0, so only the second spec shows it.
  const auto backend = with_kernel_fault(make_cpu_backend({.threads = 1}), "norm_epsilon");
  const std::vector<KernelFinding> findings = check_kernels(*backend, specs, CheckExtent::kBrief);
  ASSERT_EQ(findings.size(), 2);
  EXPECT_EQ(findings[0].op, findings[1].op);
  EXPECT_EQ(findings[0].fault, "");
  EXPECT_NE(findings[1].fault, "");
}

}  // namespace
}  // namespace foveal
