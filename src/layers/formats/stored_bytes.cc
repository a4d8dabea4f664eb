#include "layers/formats/stored_bytes.h"

#include <algorithm>
#include <vector>

#include "base/types.h"

namespace foveal {

void StoredBytes::read(const WeightRegion& region, uint8_t* to) const {
  // A Weight of E4M3 values reads any bytes, in few system calls.
  const Weight bytes(StoredValues{file, offset}, rows, cols);
  Weight::quantized(WeightFormat::row_fp8(), bytes, {.row_scales = {RandomValues{}, rows, 1}})
      .col_range(region.col, region.cols)
      .read_codes(region.row, region.rows, to);
}

/// The bytes in memory, fetched in bands of rows.
struct BufferedBytes::Copy {
  struct Band {
    std::mutex mutex;
    bool fetched = false;
  };

  static constexpr int64_t kBandBytes = int64_t{1} << 20;

  explicit Copy(const StoredBytes& stored)
      : band_rows(ceil_div(kBandBytes, stored.cols)),
        bands(ceil_div(stored.rows, band_rows)),
        bytes(std::make_unique_for_overwrite<uint8_t[]>(stored.rows * stored.cols)) {}

  int64_t band_rows;
  std::vector<Band> bands;
  std::unique_ptr<uint8_t[]> bytes;
};

std::shared_ptr<const uint8_t> BufferedBytes::fetch(const WeightRegion& region) {
  std::shared_ptr<Copy> copy;
  {
    const std::lock_guard lock(mutex_);
    if (!copy_) copy_ = std::make_shared<Copy>(stored_);
    copy = copy_;
    used_bytes_ += region.rows * region.cols;
    if (used_bytes_ >= stored_.rows * stored_.cols) {
      copy_ = nullptr;
      used_bytes_ = 0;
    }
  }
  // A thread first takes the bands that no other is fetching, and then waits for the rest.
  for (const bool waits : {false, true}) {
    const int64_t end = ceil_div(region.row + region.rows, copy->band_rows);
    for (int64_t index = region.row / copy->band_rows; index < end; ++index) {
      Copy::Band& band = copy->bands[index];
      std::unique_lock lock(band.mutex, std::defer_lock);
      if (waits) lock.lock();
      if (!(waits || lock.try_lock()) || band.fetched) continue;
      const int64_t row = index * copy->band_rows;
      stored_.file->read_at(stored_.offset + row * stride(), &copy->bytes[row * stride()],
                            std::min(copy->band_rows, stored_.rows - row) * stride());
      band.fetched = true;
    }
  }
  return {copy, &copy->bytes[region.row * stride() + region.col]};
}

}  // namespace foveal
