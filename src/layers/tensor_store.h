#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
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

/// A checkpoint's tensors under their canonical names, and the account of which were taken.
class TensorStore {
 public:
  /// The values of a tensor under `--load-format dummy`.
  struct Dummy {
    float mean = 0;
    float spread = 0;
  };

  /// Without `tensors`, every weight is random.
  TensorStore(std::optional<std::vector<StoredTensor>> tensors, TensorNames names);

  bool stores(const std::string& name) const { return entries_.contains(name); }

  /// The tensor as a matrix: a vector is one row, and any further dimensions join the columns. A
  /// missing or misshapen tensor is noted for `verify`, so that one error lists them all.
  Weight take(const std::string& name, const Shape& shape, Dummy dummy);

  /// Throws a LoadError naming the tensors that were missing, misshapen, or never taken.
  void verify() const;

 private:
  struct Entry {
    StoredTensor tensor;
    bool taken = false;
  };

  bool random_;
  TensorNames names_;
  std::map<std::string, Entry> entries_;
  std::vector<std::string> missing_;
  std::vector<std::string> misshapen_;
};

}  // namespace foveal
