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
/// builds an op from it, so fusing and sharding cost nothing and a rank reads only its share.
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

  /// E4M3 `codes`, each block of which is multiplied by one of `scales`. Stored codes take a byte
  /// each, whatever their `dtype` says; other values are rounded to E4M3. Both sides of such a
  /// weight, and the bounds of any range of it, are multiples of kScaleBlock, and it stacks only
  /// with its like. It reads as the float32 products; back ends keep the codes instead.
  static Weight block_fp8(Weight codes, Weight scales);

  bool is_fp8() const { return scales_ != nullptr; }

  /// Of an FP8 weight: [rows / kScaleBlock, cols / kScaleBlock].
  const Weight& scales() const { return *scales_; }

  /// Of an FP8 weight: writes the codes of any `count` rows from `first` on, as `read` would.
  void read_codes(int64_t first, int64_t count, uint8_t* to) const;

  /// What a back end keeps of it, where other weights are of `model_type`.
  uint64_t bytes(DType model_type) const;

  bool empty() const { return parts_.empty(); }
  int64_t rows() const { return rows_; }
  int64_t cols() const { return cols_; }
  int64_t size() const { return rows_ * cols_; }
  const std::vector<Part>& parts() const { return parts_; }

  Weight row_range(int64_t first, int64_t count) const;
  Weight col_range(int64_t first, int64_t count) const;

  /// Of a weight of one part.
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
