// The Embedding, Norm and Sampler ops. Each checks its arguments and enqueues kernels.

#include <utility>
#include <vector>

#include "backends/cuda/gemm/linear.h"
#include "backends/cuda/kernels/norm.h"
#include "backends/cuda/kernels/rows.h"
#include "backends/cuda/kernels/sampling.h"
#include "backends/cuda/op_factory.h"
#include "base/error.h"

namespace foveal::cuda {
namespace {

class CudaEmbedding final : public Embedding {
 public:
  CudaEmbedding(const Context& context, DeviceWeight table, const Spec& spec)
      : context_(context), table_(std::move(table)), first_id_(spec.first_id), scale_(spec.scale) {}

  void run(const TokenId* ids, const TokenId* latest, Matrix out) const override {
    FOVEAL_CHECK(out.cols == table_.matrix.cols);
    run_row_op(context_, LookUpRows{table_.matrix, first_id_, scale_, ids, latest, out});
  }

 private:
  const Context& context_;
  DeviceWeight table_;
  TokenId first_id_;
  float scale_;
};

class CudaNorm final : public Norm {
 public:
  CudaNorm(const Resources& shared, const Spec& spec)
      : context_(shared.context),
        rounded_(shared.rounded),
        weight_(shared.loader.load(spec.weight)),
        bias_(shared.loader.load(spec.bias)),
        parameters_{spec.kind, weight_.matrix, bias_.matrix, spec.epsilon, spec.weight_offset} {}

  void run(Matrix in, Matrix out) const override { add_and_run(in, {}, out); }

  void add_and_run(Matrix stream, Matrix branch, Matrix out) const override {
    run_norm(context_, call_for(stream, branch, out));
  }

  Matrix add_and_round(Matrix stream, Matrix branch, Matrix out) const override {
    NormCall call = call_for(stream, branch, out);
    if (can_round_output(call)) call.rounded = rounded_.place_for(out);
    run_norm(context_, call);
    out.rounded = call.rounded.values;
    return out;
  }

  Matrix join(const Junction& junction) const override {
    bool all_plain = true;
    const auto described = [&](const NormedRows& use) {
      if (use.norm == nullptr) return JunctionNorm{use.rows};
      const NormCall& norm = dynamic_cast<const CudaNorm&>(*use.norm).parameters_;
      FOVEAL_CHECK(norm.weight.cols == junction.stream.cols);
      all_plain &= norm.kind == Kind::kRms && norm.bias.data == nullptr;
      return JunctionNorm{use.rows, norm.weight.data, norm.epsilon, norm.weight_offset};
    };
    const auto& [stream, branch, beside, scale, reads] = junction;
    JunctionCall call{.stream = stream,
                      .branch = described(branch),
                      .beside = described(beside),
                      .sum = described({.norm = this}),
                      .scale = scale,
                      .reads = {described(reads[0]), described(reads[1]), described(reads[2])}};
    if (!all_plain || !can_run_junction(call)) {
      return join_in_steps(junction, [&](const auto& op) { run_row_op(context_, op); });
    }
    Matrix out = reads[0].rows;
    if (out.data != nullptr) call.rounded = rounded_.place_for(out);
    run_junction(context_, call);
    out.rounded = call.rounded.values;
    return out;
  }

 private:
  NormCall call_for(Matrix stream, Matrix branch, Matrix out) const {
    FOVEAL_CHECK(stream.cols == weight_.matrix.cols && stream.cols == out.cols);
    FOVEAL_CHECK(stream.rows == out.rows && out.dtype == context_.dtype());
    NormCall call = parameters_;
    call.in = stream;
    call.branch = branch;
    call.out = out;
    return call;
  }

  const Context& context_;
  const RoundedInput& rounded_;
  DeviceWeight weight_;
  DeviceWeight bias_;
  NormCall parameters_;
};

class CudaSampler final : public Sampler {
 public:
  CudaSampler(Context& context, const Spec& spec)
      : context_(context),
        spec_(spec),
        latest_(zeros(sizeof(TokenId) * spec.state_rows)),
        appearances_(zeros(sizeof(Appearances) * spec.state_rows * spec.vocabulary)),
        state_{reinterpret_cast<TokenId*>(latest_.get()),
               reinterpret_cast<Appearances*>(appearances_.get())} {
    prepare_sampling(context, spec);
  }

  const TokenId* latest_tokens() const override { return state_.latest; }

  void start_row(int state_row, std::span<const TokenId> prompt,
                 std::span<const TokenId> output) override {
    FOVEAL_CHECK(state_row >= 0 && state_row < spec_.state_rows);
    std::vector<Appearances> row(spec_.vocabulary);
    const auto known = [&](TokenId token) { return token >= 0 && token < spec_.vocabulary; };
    for (const TokenId token : output) {
      if (known(token) && row[token] < kMaxOutputCount) ++row[token];
    }
    for (const TokenId token : prompt) {
      if (known(token)) row[token] |= kInPrompt;
    }
    context_.upload(state_.appearances + state_row * row.size(), row.data(),
                    sizeof(Appearances) * row.size());
  }

  void run(const Call& call) override {
    if (call.logits.rows == 0) return;
    FOVEAL_CHECK(call.logits.rows <= spec_.max_rows && call.logits.cols == spec_.vocabulary);
    FOVEAL_CHECK(call.logits.dtype == DType::kFloat32);
    run_sampling(context_, state_, call);
  }

 private:
  Buffer zeros(size_t bytes) const {
    Buffer buffer = context_.allocate(bytes);
    context_.fill(buffer.get(), 0, bytes);
    return buffer;
  }

  Context& context_;
  Spec spec_;
  Buffer latest_;
  Buffer appearances_;
  SamplerState state_;
};

}  // namespace

std::unique_ptr<Embedding> make(const Resources& shared, const Embedding::Spec& spec) {
  DeviceWeight table = spec.tied ? dynamic_cast<const CudaLinear&>(*spec.tied).weight()
                                 : shared.loader.load(spec.table);
  return std::make_unique<CudaEmbedding>(shared.context, std::move(table), spec);
}

std::unique_ptr<Norm> make(const Resources& shared, const Norm::Spec& spec) {
  return std::make_unique<CudaNorm>(shared, spec);
}

std::unique_ptr<Sampler> make(const Resources& shared, const Sampler::Spec& spec) {
  return std::make_unique<CudaSampler>(shared.context, spec);
}

}  // namespace foveal::cuda
