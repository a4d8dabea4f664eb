#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "layers/tensor_store.h"

namespace foveal {

/// A tensor's bytes, or those of one expert within it.
struct TensorSlice {
  const StoredTensor* tensor = nullptr;  // It may not outlive its store.
  uint64_t offset = 0;
  Shape shape;

  int64_t size() const;

  /// Its values as a matrix. E4M3 values are decoded.
  Weight floats(int64_t rows, int64_t cols) const;
};

/// The tensors that together store one quantized matrix of `rows` outputs by `cols` inputs. A
/// reader names each by its last part, such as "weight_scale" or "qzeros".
class StoredMatrix {
 public:
  /// One of several matrices whose tensors are stacked along a first dimension.
  struct Expert {
    int index = 0;
    int count = 0;
    bool inputs_first = false;  // It is stored transposed.
  };

  /// `name` is what the tensor would be called if it were not quantized.
  StoredMatrix(TensorStore& tensors, std::string name, int64_t rows, int64_t cols,
               DType model_type);

  void select(Expert expert) { expert_ = expert; }

  /// The layer has a `bias`, which is then not for a reader to take.
  void expect_bias() { has_bias_ = true; }

  bool has_bias() const { return has_bias_; }
  int64_t rows() const { return rows_; }
  int64_t cols() const { return cols_; }
  bool is_fused_expert() const { return expert_.count > 0; }
  bool inputs_first() const { return expert_.inputs_first; }
  DType model_type() const { return model_type_; }
  const Quantization& quantization() const { return *tensors_.quantization(); }

  /// Null if the checkpoint has no such tensor. It does not count as taken.
  const StoredTensor* peek(std::string_view part) const;

  /// The same, but only its type, which is empty if it is absent.
  std::string_view type_of(std::string_view part) const;

  /// Takes a tensor of `type`, or of 16 or 32-bit floats if that is empty. Each of these returns
  /// nothing after it has noted a fault for TensorStore::verify.
  std::optional<TensorSlice> take(std::string_view part, std::string_view type);
  std::optional<TensorSlice> take(std::string_view part, std::string_view type, const Shape& shape);

  /// Takes scales that hold one number for the matrix or for each of its rows, as [rows, 1].
  std::optional<Weight> take_row_scales(std::string_view part);

  /// Takes a tensor, if there is one, that says nothing which the others do not.
  void take_redundant(std::string_view part);

  void note_shape(const TensorSlice& slice, std::string_view expected);
  void note_shape(const TensorSlice& slice, Shape expected);

 private:
  std::string name_of_part(std::string_view part) const;

  TensorStore& tensors_;
  std::string name_;
  int64_t rows_;
  int64_t cols_;
  DType model_type_;
  Expert expert_;
  bool has_bias_ = false;
};

}  // namespace foveal
