#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "cache/layout.h"
#include "layers/pooling_head.h"
#include "layers/rank.h"
#include "layers/tensor_store.h"
#include "ops/backend.h"

namespace foveal {

/// Bounds on any pass, for which ops reserve their memory.
struct PassLimits {
  int tokens = 0;
  int sequences = 0;
  int context = 0;
  int logit_rows = 0;
  int encoder_rows = 0;   // 0 leaves the encoder unloaded.
  int verify_rows = 0;    // Of a step that verifies drafts; 0 if there are none.
  int decode_tokens = 1;  // Of one sequence in such a step.
  bool drafter = false;   // Whether the model's own drafter is loaded.
  PoolingHead pooling;

  /// A step that verifies is padded to as many sequences as it has rows.
  int batch_sequences() const { return sequences > verify_rows ? sequences : verify_rows; }
};

/// A projection's parameters.
struct Projection {
  Weight weight;  // [outputs, inputs]
  Weight bias;    // [outputs, 1], or absent.
  /// Whether `outputs` dequantizes a shard that cuts through FP8 blocks, rather than throw
  /// SplitError: on one rank, no other split can help.
  bool may_cut_blocks = false;

  /// Several projections of one input, as one. If their formats cannot be stacked, it is
  /// dequantized; `SharedInputLinear` avoids that.
  static Projection fused(const std::vector<Projection>& parts);

  /// Whether `fused` keeps the format of these two.
  bool stacks_above(const Projection& next) const;

  /// A shard of the outputs (column parallel), each of which is complete.
  Projection outputs(Shard shard) const;

  /// A shard of the inputs (row parallel), which gives partial sums.
  Projection inputs(Shard shard, Rank rank) const;
};

/// Logs, once, that some quantized matrices are held unquantized.
void warn_of_dequantizing();

/// An RMS norm whose weights are all 1.
Norm::Spec weightless_norm(int channels, float epsilon);

/// A small weight that ops read as a matrix, such as a table of learned positions.
class DeviceTable {
 public:
  DeviceTable(Backend& backend, const Weight& weight);

  /// In the activation type.
  Matrix values() const { return values_; }

 private:
  Buffer memory_;
  Matrix values_;
};

/// A place in a checkpoint's tree of names, from which a layer takes its weights and makes its ops.
class Loader {
 public:
  /// What all layers of one model on one rank share while they load.
  struct Shared {
    Backend& backend;
    TensorStore& tensors;
    PassLimits limits;
    bool fp8_cache = false;  // As in PagedAttention::Spec.
    std::vector<CacheNeed> cache_needs;
  };

  Loader(Shared& shared, Rank rank) : shared_(&shared), rank_(rank) {}

  Loader operator/(std::string_view name) const;
  Loader operator/(int index) const { return *this / std::to_string(index); }

  /// For a part of the model that every rank holds whole.
  Loader unsplit() const;

  /// For a part of the model whose projections `--quantization` quantizes, and whose dummy weights
  /// take the config's format. A checkpoint may hold any matrix quantized, here or not.
  Loader quantizable() const;

  Backend& backend() const { return shared_->backend; }
  const PassLimits& limits() const { return shared_->limits; }
  bool fp8_cache() const { return shared_->fp8_cache; }
  Rank rank() const { return rank_; }

  std::optional<Shape> stored_shape(std::string_view name) const;

  /// Whether the checkpoint has the tensor `weight` here, in any format.
  bool stores_weight() const;

  /// The tensor `weight` here. If it is stored quantized, it is dequantized as it is read.
  Weight weight(const Shape& shape) const;

  /// A scale for an FP8 cache, by the first of `names` that the checkpoint has; or absent.
  Weight cache_scale(std::initializer_list<std::string_view> names) const;

  /// A tensor of one dimension.
  Weight vector(std::string_view name, int size) const;

  /// Any tensor, as `TensorStore::take` gives it.
  Weight tensor(std::string_view name, const Shape& shape, TensorStore::Use use) const;

  /// The value of a tensor of one element, or `dummy` under `--load-format dummy`.
  float scalar(std::string_view name, float dummy) const;

  /// A tensor of `count` projections, each as [outputs, inputs] whichever way it is stored.
  std::vector<Weight> matrices(std::string_view name, int count, int outputs, int inputs,
                               bool stored_inputs_first) const;

  /// `weight`, whose first dimension is the outputs, and `bias` if the layer has one.
  Projection projection(const Shape& shape, bool has_bias) const;

  std::unique_ptr<Linear> linear(const Projection& projection, int max_rows,
                                 Activation activation = Activation::kNone) const;

  /// `weight`, and `bias` for a layer norm. `offset` is added to the weight.
  Norm::Spec norm_spec(Norm::Kind kind, int channels, float epsilon, float offset = 0) const;
  std::unique_ptr<Norm> norm(Norm::Kind kind, int channels, float epsilon, float offset = 0) const;

  /// Reserves a layer's part of the cache, and returns the index of its slot in the layout.
  int claim_cache(const CacheNeed& need) const;

 private:
  /// `weight` with FP8 activations, if it is to have them.
  Weight with_activations(const Weight& weight) const;

  Shared* shared_;
  Rank rank_;
  bool quantizable_ = false;
  std::string prefix_;  // Empty, or ends in a dot.
};

}  // namespace foveal
