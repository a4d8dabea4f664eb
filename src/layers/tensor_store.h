#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "checkpoint/safetensors.h"
#include "ops/weight.h"

namespace foveal {

/// How a family's checkpoints name their tensors.
struct TensorNames {
  /// Another spelling of a prefix. The first that matches applies.
  struct Alias {
    std::string_view stored;
    std::string_view canonical;
  };

  /// Tensors that the model rightly never reads: those whose canonical name holds `part`.
  struct Skip {
    std::string_view part;
    std::string_view reason;
  };

  std::vector<Alias> aliases;
  std::vector<Skip> skips;
};

enum class Quantization { kNone, kBlockFp8 };

/// A checkpoint's tensors under their canonical names, and a record of which were taken.
class TensorStore {
 public:
  /// What a layer expects of a tensor.
  struct Use {
    float mean = 0;  // Its values under `--load-format dummy`.
    float spread = 0;
    bool may_be_fp8 = false;
    int row_dimensions = 1;  // These lead; all further dimensions join the columns.
  };

  /// Without `tensors`, every weight is random, and FP8 wherever `quantization` lets it be. A
  /// stored tensor's own type decides, since configs list their exceptions unreliably.
  TensorStore(std::optional<std::vector<StoredTensor>> tensors, TensorNames names,
              Quantization quantization = Quantization::kNone);

  std::optional<Shape> stored_shape(const std::string& name) const;

  /// The tensor as a matrix, where a vector is one row; with its scales, if it is FP8. A missing or
  /// misshapen tensor is noted for `verify`, so that one error lists them all.
  Weight take(const std::string& name, const Shape& shape, Use use);

  /// `take` will call `listener`, in this store and in copies of it.
  void on_take(std::function<void()> listener) { on_take_ = std::move(listener); }

  /// Throws a LoadError naming the tensors that were missing, misshapen, or never taken.
  /// Scales for an FP8 cache are skipped, unless they would matter.
  void verify(bool fp8_cache = false) const;

 private:
  struct Entry {
    StoredTensor tensor;
    bool taken = false;
  };

  /// The stored tensor. If it is missing or has another shape, this notes that and returns null.
  const StoredTensor* find(const std::string& name, const Shape& shape);

  bool random_;
  Quantization quantization_;
  TensorNames names_;
  std::map<std::string, Entry> entries_;
  std::vector<std::string> missing_;
  std::vector<std::string> misshapen_;
  std::function<void()> on_take_;
};

}  // namespace foveal
