#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "base/dtype.h"
#include "base/random.h"
#include "ops/weight_format.h"

namespace foveal {

class File;

/// Values stored in a checkpoint file, from byte `offset` on.
struct StoredValues {
  std::shared_ptr<const File> file;
  uint64_t offset = 0;
  DType dtype = DType::kFloat32;
};

/// Values uniform in `mean` ± `spread`, for `--load-format dummy`. A device may compute them
/// itself.
struct RandomValues {
  uint64_t key = 0;
  float mean = 0;
  float spread = 0;

  FOVEAL_HOST_DEVICE float at(uint64_t index) const {
    return mean + spread * (2 * random_uniform(key, index) - 1);
  }
};

/// Values held by the host.
using HeldValues = std::shared_ptr<const std::vector<float>>;

/// A rectangle of a matrix.
struct WeightRegion {
  int64_t row = 0;
  int64_t rows = 0;
  int64_t col = 0;
  int64_t cols = 0;
};

/// Values that the host computes when they are read. The function writes a region, contiguous and
/// row-major. Many threads may call it at once, and it may throw LoadError.
using ComputedValues = std::shared_ptr<const std::function<void(const WeightRegion&, float*)>>;

/// The same for the quantized values of a weight, as `Weight::read_codes` lays them out.
using ComputedCodes = std::shared_ptr<const std::function<void(const WeightRegion&, uint8_t*)>>;

/// A recipe for a matrix of parameters; a vector is one row. Nothing is read until a back end
/// builds an op from it, so fusing and sharding cost nothing and a rank reads only its shard.
class Weight {
 public:
  using Values =
      std::variant<StoredValues, RandomValues, HeldValues, ComputedValues, ComputedCodes>;

  /// Consecutive rows of the weight. Element (r, c) is number `first + r * stride + c * col_stride`
  /// of `values`.
  struct Part {
    Values values;
    int64_t rows = 0;
    int64_t first = 0;
    int64_t stride = 0;
    int64_t col_stride = 1;
  };

  /// An absent weight, such as the bias of a layer that has none.
  Weight() = default;
  Weight(Values values, int64_t rows, int64_t cols);
  Weight(std::vector<float> values, int64_t rows, int64_t cols);

  static Weight computed(ComputedValues::element_type& values, int64_t rows, int64_t cols);
  static Weight computed_codes(ComputedCodes::element_type& codes, int64_t rows, int64_t cols);

  /// `weights`, all of one width, one below the other.
  static Weight stacked(std::span<const Weight> weights);

  struct Factors;

  /// A quantized weight. `codes` holds the quantized values: ComputedCodes, or stored E4M3 values
  /// (a byte each, whatever their `dtype` says), or numbers, which are rounded to the element's
  /// type. Ranges begin at the edges of groups, and it stacks only with weights of its format.
  /// `read` dequantizes it; back ends do not.
  static Weight quantized(const WeightFormat& format, Weight codes, Factors factors);
  static Weight block_fp8(Weight codes, Weight scales);

  const WeightFormat& format() const { return format_; }
  bool is_fp8() const { return format_.element == WeightFormat::Element::kE4m3; }

  /// The same weight, with `WeightFormat::fp8_activations` set if it is FP8.
  Weight with_fp8_activations() const;

  /// Of a quantized weight: what `quantized` was given. See Factors.
  Weight codes() const;
  const Weight& scales() const;
  const Weight& zero_points() const;
  const Weight& row_scales() const;

  /// Of a quantized weight: writes the quantized values of `count` rows from `first` on, each of
  /// `format().row_bytes(cols())`.
  void read_codes(int64_t first, int64_t count, uint8_t* to) const;

  /// The bytes that it takes on a device. Unless it is quantized, it is held as `model_type`.
  uint64_t bytes(DType model_type) const;

  /// Compares shape and format, which choose kernels, and not values.
  bool operator==(const Weight& other) const {
    return rows_ == other.rows_ && cols_ == other.cols_ && format_ == other.format_;
  }

  bool empty() const { return parts_.empty(); }
  int64_t rows() const { return rows_; }
  int64_t cols() const { return cols_; }
  int64_t size() const { return rows_ * cols_; }
  const std::vector<Part>& parts() const { return parts_; }

  Weight row_range(int64_t first, int64_t count) const;
  Weight col_range(int64_t first, int64_t count) const;

  /// The weight must have exactly one part, which is not computed.
  Weight transposed() const;

  /// Writes the whole weight, contiguous and row-major, to host memory. Any thread may call it;
  /// `row_range(...).read(...)` streams a large one in pieces.
  void read(DType dtype, void* to) const;

  /// The whole weight, row-major, rounded to `dtype`.
  std::vector<float> to_floats(DType dtype) const;

 private:
  std::vector<Part> parts_;
  WeightFormat format_;
  std::shared_ptr<const Factors> factors_;
  int64_t rows_ = 0;
  int64_t cols_ = 0;
};

/// What turns quantized values into a weight. Each is absent if the format has none.
struct Weight::Factors {
  Weight scales;       // One for each group: [groups down, groups across].
  Weight zero_points;  // The same.
  Weight row_scales;   // [rows, 1]
};

}  // namespace foveal
