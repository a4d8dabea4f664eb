#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "base/dtype.h"
#include "base/random.h"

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

/// The side of the square of an FP8 weight that shares one scale.
inline constexpr int kScaleBlock = 128;

/// A recipe for a matrix of parameters; a vector is one row. Nothing is read until a back end
/// builds an op from it, so fusing and sharding cost nothing and a rank reads only its shard.
class Weight {
 public:
  using Values = std::variant<StoredValues, RandomValues, HeldValues>;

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

  /// `weights`, all of one width, one below the other.
  static Weight stacked(std::span<const Weight> weights);

  /// A block-quantized weight. `codes` holds the quantized E4M3 values: stored ones take a byte
  /// each, whatever their `dtype` says, and others are rounded to E4M3. Each block is multiplied by
  /// one of `scales`. Both dimensions, and the bounds of any range, are multiples of kScaleBlock,
  /// and it stacks only with other FP8 weights. `read` dequantizes it; back ends do not.
  static Weight block_fp8(Weight codes, Weight scales);

  bool is_fp8() const { return scales_ != nullptr; }

  /// Of an FP8 weight: [rows / kScaleBlock, cols / kScaleBlock].
  const Weight& scales() const { return *scales_; }

  /// Of an FP8 weight: writes the quantized values of `count` rows from `first` on, row-major.
  void read_codes(int64_t first, int64_t count, uint8_t* to) const;

  /// The bytes that it takes on a device. Unless it is FP8, it is held as `model_type`.
  uint64_t bytes(DType model_type) const;

  /// Compares shape and format, which choose kernels, and not values.
  bool operator==(const Weight& other) const {
    return rows_ == other.rows_ && cols_ == other.cols_ && is_fp8() == other.is_fp8();
  }

  bool empty() const { return parts_.empty(); }
  int64_t rows() const { return rows_; }
  int64_t cols() const { return cols_; }
  int64_t size() const { return rows_ * cols_; }
  const std::vector<Part>& parts() const { return parts_; }

  Weight row_range(int64_t first, int64_t count) const;
  Weight col_range(int64_t first, int64_t count) const;

  /// The weight must have exactly one part.
  Weight transposed() const;

  /// Writes the whole weight, contiguous and row-major, to host memory. Any thread may call it;
  /// `row_range(...).read(...)` streams a large one in pieces.
  void read(DType dtype, void* to) const;

  /// The whole weight, row-major, rounded to `dtype`.
  std::vector<float> to_floats(DType dtype) const;

 private:
  std::vector<Part> parts_;
  std::shared_ptr<const Weight> scales_;
  int64_t rows_ = 0;
  int64_t cols_ = 0;
};

}  // namespace foveal
