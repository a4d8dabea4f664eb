#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "checkpoint/safetensors.h"
#include "layers/formats/quantization.h"
#include "ops/weight.h"

namespace foveal {

/// How a family's checkpoints name their tensors.
struct TensorNames {
  /// Another spelling of a prefix. The first that matches applies.
  struct Alias {
    std::string stored;
    std::string canonical;
  };

  /// Tensors that the model rightly never reads: those whose canonical name holds `part`.
  struct Skip {
    std::string_view part;
    std::string_view reason;
  };

  std::vector<Alias> aliases;
  std::vector<Skip> skips;
};

/// A checkpoint's tensors under their canonical names, and a record of which were taken. Copies
/// share the tensors, and each keeps its own record.
class TensorStore {
 public:
  /// What a layer expects of a tensor.
  struct Use {
    float mean = 0;  // Its values under `--load-format dummy`.
    float spread = 0;
    int row_dimensions = 1;  // These lead; all further dimensions join the columns.
  };

  /// Without `tensors`, every weight is random.
  TensorStore(std::optional<std::vector<StoredTensor>> tensors, TensorNames names,
              Quantization quantization = {});

  bool is_random() const { return random_; }
  const std::shared_ptr<const Quantization>& quantization() const { return quantization_; }

  /// The key of the random values that stand for a tensor.
  static uint64_t random_key(std::string_view name);

  /// Null if the checkpoint has no such tensor. It does not count as taken.
  const StoredTensor* peek(const std::string& name) const;

  /// A tensor of 16 or 32-bit floats as a matrix, where a vector is one row. A missing or misshapen
  /// tensor is noted for `verify`, so that one error lists them all.
  Weight take(const std::string& name, const Shape& shape, Use use);

  /// A tensor of any type, which the caller checks. If it is missing, this notes that and returns
  /// null.
  const StoredTensor* take_stored(const std::string& name);

  /// Notes for `verify` that `tensor` has the wrong shape or type, and what it should have.
  void note_shape(const StoredTensor& tensor, std::string_view expected);
  void note_type(const StoredTensor& tensor, std::string_view expected);

  /// Each taking will call `listener`, in this store and in copies of it.
  void on_take(std::function<void()> listener) { on_take_ = std::move(listener); }

  /// Throws a LoadError naming the tensors that were missing, misshapen, or never taken. Logs those
  /// that are skipped by a rule.
  void verify() const;

 private:
  struct Catalog;

  bool random_;
  std::shared_ptr<const Quantization> quantization_;
  TensorNames names_;
  std::shared_ptr<const Catalog> catalog_;
  std::vector<bool> taken_;  // In the catalog's order.
  std::set<std::string> missing_;
  std::set<std::string> misshapen_;
  std::function<void()> on_take_;
};

}  // namespace foveal
