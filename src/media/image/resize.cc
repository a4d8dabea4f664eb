// Resampling is separable: one pass for each side that changes, rounded to 8 bits in between. To
// equal Pillow, the order of the passes and every rounding in the weights are kept as it has them.

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>
#include <vector>

#include "base/error.h"
#include "media/image/cost.h"
#include "media/image/image.h"
#include "media/image/resize_kernels.h"

namespace foveal {
namespace {

constexpr size_t kTransposedRows = 32;
constexpr int64_t kTallAspect = 100;  // Pillow shortens an image first only if it is taller.

double triangle(double x) { return x < 1 ? 1 - x : 0; }

/// Keys's cubic with a = -0.5.
double cubic(double x) {
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

double sinc(double x) {
  const double angle = x * std::numbers::pi;
  return x == 0 ? 1 : std::sin(angle) / angle;
}

double lanczos(double x) { return x < 3 ? sinc(x) * sinc(x / 3) : 0; }

struct Filter {
  double (*weight)(double distance);
  double support;  // The distance from which the weight is zero.
};

Filter filter_of(Resampling resampling) {
  if (resampling == Resampling::kBilinear) return {triangle, 1};
  return resampling == Resampling::kBicubic ? Filter{cubic, 2} : Filter{lanczos, 3};
}

/// For each output position along one side, the run of input positions it reads and their weights.
class Taps {
 public:
  Taps(int from, int to, Resampling resampling) {
    const Filter filter = filter_of(resampling);
    const double scale = static_cast<double>(from) / to;
    const double stretch = std::max(scale, 1.0);  // Shrinking widens the filter, to antialias.
    const double reach = filter.support * stretch;
    const double shrink = 1 / stretch;
    std::vector<double> exact;
    for (int position = 0; position < to; ++position) {
      const double center = (position + 0.5) * scale;
      const int first = std::max(truncate_after_half(center - reach), 0);
      const int end = std::min(truncate_after_half(center + reach), from);
      exact.clear();
      double total = 0;
      for (int i = first; i < end; ++i) {
        const double distance = std::abs((i - center + 0.5) * shrink);
        total += exact.emplace_back(filter.weight(distance));
      }
      runs_.push_back({static_cast<size_t>(first), weights_.size(), exact.size()});
      for (size_t i = 0; i < exact.size(); ++i) {
        const double weight = exact[i] / total;
        const int size = truncate_after_half(std::abs(weight) * (1 << image::kWeightBits));
        if (i % 2 == 0) weights_.emplace_back();
        weights_.back().set(i % 2, weight < 0 ? -size : size);
      }
    }
  }

  /// Computes the output at `position`, where each position is a line of `bytes` bytes.
  void apply(int position, const uint8_t* lines, size_t bytes, uint8_t* out) const {
    const Run& run = runs_[position];
    image::mix_lines(lines + run.first_line * bytes, bytes, run.count, &weights_[run.first_pair],
                     out);
  }

 private:
  struct Run {
    size_t first_line;
    size_t first_pair;
    size_t count;
  };

  static int truncate_after_half(double value) { return static_cast<int>(std::trunc(value + 0.5)); }

  std::vector<Run> runs_;
  std::vector<image::WeightPair> weights_;
};

Image resize_height(Image image, int height, Resampling resampling) {
  if (height == image.size.height) return image;
  const Taps taps(image.size.height, height, resampling);
  const size_t row_bytes = size_t{3} * image.size.width;
  Image result{.size = {image.size.width, height}};
  result.pixels.reserve(row_bytes * height);
  for (int y = 0; y < height; ++y) {
    // A row at a time, so that it is still in the cache when the zeros are overwritten.
    result.pixels.resize((y + 1) * row_bytes);
    taps.apply(y, image.pixels.data(), row_bytes, result.pixels.data() + y * row_bytes);
  }
  return result;
}

/// Each band of rows is transposed, so that a column of pixels becomes one short line and the same
/// vector kernel serves both passes.
Image resize_width(Image image, int width, Resampling resampling) {
  if (width == image.size.width) return image;
  constexpr size_t kLineBytes = 3 * kTransposedRows;
  const Taps taps(image.size.width, width, resampling);
  const size_t height = image.size.height;
  const size_t from_stride = size_t{3} * image.size.width;
  const size_t to_stride = size_t{3} * width;
  std::vector<uint8_t> before(kTransposedRows * from_stride);
  std::vector<uint8_t> after(kTransposedRows * to_stride);

  // Narrower rows overwrite those already read, which saves faulting in a new image.
  std::vector<uint8_t> wider(to_stride > from_stride ? to_stride * height : 0);
  std::vector<uint8_t>& result = wider.empty() ? image.pixels : wider;
  for (size_t top = 0; top < height; top += kTransposedRows) {
    const size_t rows = std::min(kTransposedRows, height - top);
    image::transpose_bytes(image.pixels.data() + top * from_stride, from_stride, rows, from_stride,
                           before.data(), kTransposedRows);
    for (int x = 0; x < width; ++x)
      taps.apply(x, before.data(), kLineBytes, &after[x * kLineBytes]);
    image::transpose_bytes(after.data(), kTransposedRows, to_stride, rows, &result[top * to_stride],
                           to_stride);
  }
  result.resize(to_stride * height);
  return {{width, image.size.height}, std::move(result)};
}

}  // namespace

uint64_t resizing_bytes(ImageSize from, ImageSize to) {
  constexpr uint64_t kTapBytes = 128;  // For each position along a side, with room to grow.
  const int64_t rows =
      std::min<int64_t>(from.height, std::max<int64_t>(kTallAspect * from.width, to.height));
  const uint64_t sides = int64_t{from.width} + from.height + to.width + to.height;
  const uint64_t shortened = rows < from.height ? rgb_bytes({from.width, to.height}) : 0;
  return shortened + uint64_t{3} * to.width * rows + rgb_bytes(to) +
         (3 * kTransposedRows + kTapBytes) * sides;
}

Image resize(Image image, ImageSize size, Resampling resampling) {
  FOVEAL_CHECK(size.width > 0 && size.height > 0 && !image.pixels.empty());
  FOVEAL_CHECK(image.pixels.size() == size_t{3} * image.size.width * image.size.height);
  if (size == image.size) return image;
  if (image.size.height > kTallAspect * image.size.width && size.height < image.size.height) {
    image = resize_height(std::move(image), size.height, resampling);
  }
  image = resize_width(std::move(image), size.width, resampling);
  image = resize_height(std::move(image), size.height, resampling);
  image.pixels.shrink_to_fit();
  return image;
}

}  // namespace foveal
