#include "checkpoint/tensor_scan.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <mutex>
#include <numeric>
#include <optional>

#include "base/parallel.h"
#include "base/system.h"
#include "base/types.h"

namespace foveal {
namespace {

constexpr int kMostScanThreads = 16;
constexpr int64_t kScanPieceBytes = 1 << 20;
constexpr int64_t kScanLanes = 256;  // A fixed length lets the compiler use vectors.

struct ScanPiece {
  size_t tensor = 0;
  int64_t first = 0;
  int64_t count = 0;
};

/// Scans floats as signed integers of type `Bits`. Without the sign bit, their bit patterns are
/// ordered by magnitude, and all from `infinite` up are infinity or NaN.
template <class Bits>
TensorValues scan_piece(const StoredTensor& tensor, const ScanPiece& piece, Bits infinite) {
  constexpr Bits kSize = std::numeric_limits<Bits>::max();
  thread_local std::vector<Bits> values;
  values.resize(round_up(piece.count, kScanLanes));
  std::fill(values.begin() + piece.count, values.end(), 0);
  tensor.file->read_at(tensor.offset + piece.first * sizeof(Bits), values.data(),
                       piece.count * sizeof(Bits));
  Bits largest = 0;
  Bits signs = 0;
  for (const Bits* run = values.data(); run < values.data() + values.size(); run += kScanLanes) {
    for (int i = 0; i < kScanLanes; ++i) {
      largest = std::max<Bits>(largest, run[i] & kSize);
      signs |= run[i];
    }
  }

  TensorValues found{.count = piece.count, .has_negative = signs < 0};
  if (largest >= infinite) {
    largest = 0;
    for (int64_t i = 0; i < piece.count; ++i) {
      const Bits size = values[i] & kSize;
      if (size < infinite) {
        largest = std::max(largest, size);
      } else if (found.non_finite++ == 0) {
        found.first_non_finite = piece.first + i;
      }
    }
  }
  found.largest = largest;
  if (tensor.dtype) convert(&largest, *tensor.dtype, &found.largest, DType::kFloat32, 1);
  return found;
}

TensorValues scan_piece(const StoredTensor& tensor, const ScanPiece& piece) {
  if (!tensor.dtype) return scan_piece<int8_t>(tensor, piece, 0x7f);
  if (tensor.dtype == DType::kFloat32) return scan_piece<int32_t>(tensor, piece, 0x7f800000);
  return scan_piece<int16_t>(tensor, piece, tensor.dtype == DType::kFloat16 ? 0x7c00 : 0x7f80);
}

/// Deals out the tensors in pieces, in order, and adds up what is found.
class ScanLedger {
 public:
  explicit ScanLedger(std::span<const StoredTensor> tensors)
      : tensors_(tensors), values_(tensors.size()) {}

  std::optional<ScanPiece> take() {
    const std::lock_guard lock(mutex_);
    for (; next_.tensor < tensors_.size(); next_ = {.tensor = next_.tensor + 1}) {
      const StoredTensor& tensor = tensors_[next_.tensor];
      const int64_t element = tensor.element_bytes();
      if (!tensor.holds_floats()) continue;
      const auto count = static_cast<int64_t>(std::accumulate(
          tensor.shape.begin(), tensor.shape.end(), uint64_t{1}, std::multiplies()));
      next_.first += next_.count;
      next_.count = std::min(count - next_.first, kScanPieceBytes / element);
      if (next_.count > 0) return next_;
    }
    return std::nullopt;
  }

  void add(size_t tensor, const TensorValues& found) {
    const std::lock_guard lock(mutex_);
    TensorValues& sum = values_[tensor];
    if (found.non_finite > 0 &&
        (sum.non_finite == 0 || found.first_non_finite < sum.first_non_finite)) {
      sum.first_non_finite = found.first_non_finite;
    }
    sum.count += found.count;
    sum.non_finite += found.non_finite;
    sum.largest = std::max(sum.largest, found.largest);
    sum.has_negative |= found.has_negative;
  }

  const std::vector<TensorValues>& values() const { return values_; }

 private:
  std::span<const StoredTensor> tensors_;
  std::mutex mutex_;
  ScanPiece next_;
  std::vector<TensorValues> values_;
};

}  // namespace

std::vector<TensorValues> scan_tensors(std::span<const StoredTensor> tensors) {
  ScanLedger ledger(tensors);
  in_parallel(std::min(kMostScanThreads, usable_cores()), [&](int) {
    while (const std::optional<ScanPiece> piece = ledger.take()) {
      ledger.add(piece->tensor, scan_piece(tensors[piece->tensor], *piece));
    }
  });
  return ledger.values();
}

}  // namespace foveal
